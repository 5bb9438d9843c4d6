"""The application: routes behind the guard, and errors as their causes."""

from collections.abc import Awaitable, Callable
from importlib.metadata import version

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse, Response
from starlette.exceptions import HTTPException

from tracegrad_pipeline.errors import InvalidInput, TracegradError
from tracegrad_pipeline.records import explain
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.text import printable
from tracegrad_pipeline.web import guard, routes
from tracegrad_pipeline.web.jobs import Jobs
from tracegrad_pipeline.web.pages import batch, form, listing, steps
from tracegrad_pipeline.web.pages.templates import page
from tracegrad_pipeline.web.service import status_of


def _problem(request: Request, status: int, detail: object) -> Response:
    """A page for a person, and JSON for a program."""
    if request.url.path == "/" or request.url.path.startswith("/ui"):
        return page("problem.html", status, error=detail)
    return JSONResponse({"detail": str(detail)}, status)


def create_app(store: Store, jobs: Jobs, token: str | None) -> FastAPI:
    # FastAPI's own docs pages load from a CDN, so only /openapi.json is served.
    app = FastAPI(title="tracegrad shadow replay", version=version("tracegrad-pipeline"), docs_url=None, redoc_url=None)
    app.state.store, app.state.jobs = store, jobs
    app.include_router(routes.router)
    # The form comes before the batch, whose address would match /replays/new too.
    for pages in (steps, listing, form, batch):
        app.include_router(pages.router, prefix="/ui", include_in_schema=False)

    @app.get("/", include_in_schema=False)
    def home() -> Response:
        return RedirectResponse("/ui")

    @app.middleware("http")
    async def guarded(request: Request, proceed: Callable[[Request], Awaitable[Response]]) -> Response:
        rejection = guard.rejection(request, token)
        response = unserved(request, rejection) if rejection else await proceed(request)
        response.headers.update(guard.RESPONSE_HEADERS)
        return response

    @app.exception_handler(HTTPException)
    def unserved(request: Request, error: HTTPException) -> Response:
        detail = "There is nothing at this address." if error.status_code in (404, 405) else error.detail
        response = _problem(request, error.status_code, detail)
        response.headers.update(error.headers or {})
        return response

    @app.exception_handler(TracegradError)
    def refused(request: Request, error: TracegradError) -> Response:
        return _problem(request, status_of(error), error)

    @app.exception_handler(OSError)
    def failed(request: Request, error: OSError) -> Response:
        return _problem(request, 500, f"{error}. Nothing was lost; mend that and try again.")

    @app.exception_handler(RequestValidationError)
    def invalid(request: Request, error: RequestValidationError) -> Response:
        # A selector with a mistake also fails to be "current", which helps nobody.
        causes = [each for each in error.errors() if not str(each["loc"][-1]).startswith("literal[")]
        return refused(request, InvalidInput(printable("; ".join(map(explain, causes)))))

    return app

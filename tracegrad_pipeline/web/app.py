"""The application: routes behind the guard, and errors as their causes."""

from collections.abc import Awaitable, Callable
from importlib.metadata import version

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse, Response

from tracegrad_pipeline.errors import InvalidInput, TracegradError
from tracegrad_pipeline.records import explain
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.text import printable
from tracegrad_pipeline.web import guard, pages, routes
from tracegrad_pipeline.web.service import status_of


def create_app(store: Store, token: str | None) -> FastAPI:
    # FastAPI's own docs pages load from a CDN, so only /openapi.json is served.
    app = FastAPI(title="tracegrad shadow replay", version=version("tracegrad-pipeline"), docs_url=None, redoc_url=None)
    app.state.store = store
    app.include_router(routes.router)
    app.include_router(pages.router)

    @app.get("/", include_in_schema=False)
    def home() -> Response:
        return RedirectResponse("/ui")

    @app.middleware("http")
    async def guarded(request: Request, proceed: Callable[[Request], Awaitable[Response]]) -> Response:
        response = guard.rejection(request, token) or await proceed(request)
        response.headers.update(guard.RESPONSE_HEADERS)
        return response

    @app.exception_handler(TracegradError)
    def refused(request: Request, error: TracegradError) -> Response:
        if request.url.path.startswith("/ui"):
            return pages.page("problem.html", status_of(error), error=str(error))
        return JSONResponse({"detail": str(error)}, status_of(error))

    @app.exception_handler(RequestValidationError)
    def invalid(request: Request, error: RequestValidationError) -> Response:
        # A selector with a mistake also fails to be "current", which helps nobody.
        causes = [each for each in error.errors() if not str(each["loc"][-1]).startswith("literal[")]
        return refused(request, InvalidInput(printable("; ".join(map(explain, causes)))))

    return app

"""Filling a template, with the words and addresses that every page shares."""

from collections.abc import Mapping
from urllib.parse import urlencode

from fastapi.responses import HTMLResponse

from tracegrad_pipeline.model.messages import for_a_page
from tracegrad_pipeline.reports import shadow as wording
from tracegrad_pipeline.reports.model import session_url
from tracegrad_pipeline.reports.pages import environment
from tracegrad_pipeline.shadow.buckets import Bucket
from tracegrad_pipeline.text import as_text, dollars, one_line, shorten


def short_hash(prompt_hash: str | None) -> str:
    return (prompt_hash or "").removeprefix("sha256:")[:8]


def bucket_line(selector: Mapping[str, str]) -> str:
    agent = "@".join(filter(None, [selector.get("agent"), selector.get("agent_version")]))
    prompt = short_hash(selector.get("prompt_hash"))
    return ", ".join(
        filter(None, [selector.get("model"), selector.get("provider"), agent, prompt and f"prompt {prompt}"])
    )


def bucket_value(bucket: Bucket) -> str:
    """As the form holds it."""
    return urlencode(bucket.selector)


def form_url(step: str) -> str:
    return f"/ui/replays/new?{urlencode({'step': step})}"


def batch_url(batch_id: str) -> str:
    return f"/ui/replays/{batch_id}"


PAGES = environment("tracegrad_pipeline.web")
PAGES.globals |= {"wording": wording, "session_url": session_url, "form_url": form_url, "batch_url": batch_url}
PAGES.filters |= {
    "as_text": as_text,
    "bucket_line": bucket_line,
    "bucket_value": bucket_value,
    "dollars": dollars,
    "duration": wording.duration,
    "for_a_page": for_a_page,
    "one_line": one_line,
    "short_hash": short_hash,
    "shorten": shorten,
}


def page(name: str, status: int = 200, **values: object) -> HTMLResponse:
    return HTMLResponse(PAGES.get_template(name).render(values), status)

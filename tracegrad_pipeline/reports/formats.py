"""The formats by name. Each is imported when asked for, since pandas and Jinja are slow to load."""

from enum import StrEnum
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tracegrad_pipeline.reports.model import Report


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    MARKDOWN = "markdown"
    HTML = "html"
    JUNIT = "junit"
    CSV = "csv"


ENDINGS = {".json": Format.JSON, ".md": Format.MARKDOWN, ".html": Format.HTML, ".xml": Format.JUNIT, ".csv": Format.CSV}
_MODULES = {Format.TEXT: "terminal", Format.CSV: "table"}


def render(report: "Report", format_: Format) -> str:
    if format_ is Format.JSON:
        return report.result.model_dump_json(indent=2, ensure_ascii=True) + "\n"
    rendered: str = import_module(f"{__package__}.{_MODULES.get(format_, format_.value)}").render(report)
    return rendered

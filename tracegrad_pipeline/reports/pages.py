"""The template environment that the HTML report and the shadow pages share."""

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from tracegrad_pipeline.text import counted, decimal, percent, printable


def _shown(value: object) -> object:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def environment(*packages: str) -> Environment:
    pages = Environment(
        loader=ChoiceLoader([PackageLoader(package) for package in (*packages, "tracegrad_pipeline.reports")]),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"percent": percent, "decimal": decimal, "counted": counted}
    return pages

"""[tools.NAME] tables, as lines for tracegrad.toml."""

import json
import re
from collections.abc import Mapping

from pydantic import JsonValue

from tracegrad_pipeline.model.verdict import Remedy, ToolResult
from tracegrad_pipeline.text import counted, printable


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _inline(name)


def _inline(value: JsonValue) -> str:
    """As TOML on one line. JSON's strings and numbers are TOML's too, but TOML has no null."""
    if isinstance(value, dict):
        pairs = [f"{_key(name)} = {_inline(each)}" for name, each in value.items() if each is not None]
        return f"{{ {', '.join(pairs)} }}" if pairs else "{}"
    if isinstance(value, list):
        return f"[{', '.join(_inline(each) for each in value if each is not None)}]"
    text = json.dumps(value, ensure_ascii=False)
    if isinstance(value, str) and '"' in value and "'" not in value and value.isprintable():
        return f"'{value}'"
    return "".join(each if printable(each) == each else f"\\u{ord(each):04x}" for each in text)


def table(tool: str, remark: str, settings: Mapping[str, JsonValue], reasons: Mapping[str, str]) -> str:
    lines = [f"[tools.{_key(tool)}]  # {remark}"]
    for name, value in settings.items():
        lines.append(f"{name} = {_inline(value)}" + (f"  # {reasons[name]}" if name in reasons else ""))
    return "\n".join(lines)


def remedy_table(remedy: Remedy, example: ToolResult | None = None) -> str:
    settings = remedy.model_dump(include={"fold", "ignore", "near"}, exclude_defaults=True)
    if remedy.stub:
        settings["stub"] = example.result if example else {"status": "ok"}
    reasons = {
        "ignore": "only if the result does not depend on it",
        "stub": f"shaped as in session #{example.number}; make it fit any session"
        if example
        else "write what the tool would answer",
    }
    return table(remedy.tool, counted(len(remedy.sessions), "session"), settings, reasons)

"""The files that `init` writes. None that exists is ever overwritten."""

import json
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Literal

from tracegrad_pipeline.verify.proposal.sessions import DEFAULT_LAST

Starter = Literal["function", "rubric"]
STARTER_FILE = "tracegrad_evaluator.py"


def _template(name: str) -> str:
    return (files(__package__) / "templates" / name).read_text(encoding="utf-8")


def write_new(path: Path, text: str) -> bool:
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        return False
    return True


def settings_text(agent: str, evaluator: str | None, evaluation: str | None, tools: str) -> str:
    # A JSON string is a TOML string too.
    named = {"evaluator": evaluator, "evaluation": evaluation}
    scoring = "\n".join(f"{key} = {json.dumps(name, ensure_ascii=False)}" for key, name in named.items() if name)
    values = {
        "agent": json.dumps(agent, ensure_ascii=False),
        "last": DEFAULT_LAST,
        "scoring": scoring or '# evaluator = "NAME"',
    }
    return Template(_template("tracegrad.toml.txt")).substitute(values) + (tools and f"\n{tools}")


def starter_text(kind: Starter) -> str:
    return _template(f"{kind}.py.txt") + "\n\n" + _template("answer.py.txt")

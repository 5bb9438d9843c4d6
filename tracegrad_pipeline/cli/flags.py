"""The flags that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from tracegrad_pipeline.errors import InvalidInput


def _known_rules(rules: list[str] | None) -> list[str] | None:
    from tracegrad_pipeline.model.options import parse_rule

    try:
        return [parse_rule(rule).text for rule in rules] if rules else None
    except InvalidInput as error:
        raise typer.BadParameter(str(error)) from None


Run = Annotated[str | None, typer.Option("--run", metavar="ID", help="The latest run by default.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Accept = Annotated[str | None, typer.Option(metavar="0,2", help="Which of the optimiser's edits; all by default.")]

Candidate = Annotated[
    list[Path] | None,
    typer.Option(metavar="FILE", help="The edited prompt: text, a template, Python, YAML, JSON or TOML. Repeatable."),
]
Prompt = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Today's prompt. By default, the one that was recorded.")
]
Base = Annotated[
    str | None,
    typer.Option(metavar="GIT_REF", help="Where today's prompt is. Alone: verify every changed prompt file."),
]
Model = Annotated[list[str] | None, typer.Option(metavar="NAME", help="Try this model. Repeatable.")]
AgentVersion = Annotated[
    list[str] | None, typer.Option(metavar="VERSION", help="Try this version of the agent. Repeatable.")
]

Cohort = Annotated[str | None, typer.Option(metavar="NAME[@VERSION]", help="The sessions to replay.")]
Agent = Annotated[str | None, typer.Option(metavar="NAME", help="In place of a cohort, this agent's newest sessions.")]
Last = Annotated[int | None, typer.Option(metavar="N", help="How many of them; 50 by default.")]
Since = Annotated[str | None, typer.Option(metavar="AGE", help="Only those of this age at most, such as 7d.")]
Tag = Annotated[str | None, typer.Option("--tag", metavar="TAG", help="Only those with this tag.")]
Evaluator = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME[@VERSION]", help="Repeatable; the first decides. By default, the one that scored the sessions."
    ),
]
Evaluation = Annotated[
    str | None, typer.Option(metavar="NAME", help="The evaluation that decides, if there are several.")
]
FailOn = Annotated[
    list[str] | None,
    typer.Option(
        metavar="RULE",
        callback=_known_rules,
        help="Exit 4 on regression, 'regressions>N', 'steady-regressions>N', 'pass-rate-drop>5%', "
        "'mean-drop>X' or 'incomparable>20%'. Repeatable.",
    ),
]

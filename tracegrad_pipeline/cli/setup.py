"""init and tools."""

from collections.abc import Sequence
from typing import Annotated, Literal

import typer

from tracegrad_pipeline.cli import flags
from tracegrad_pipeline.cli.console import open_store, say, warn
from tracegrad_pipeline.text import listing

_STARTERS = {"a plain function": "function", "a rubric that a model judges": "rubric", "neither": "none"}


def _ask(question: str, choices: Sequence[str]) -> str | None:
    warn("\n".join([question, *(f"  {number}. {choice}" for number, choice in enumerate(choices, 1))]))
    numbered = {str(number): choice for number, choice in enumerate(choices, 1)} | {each: each for each in choices}
    try:
        while (answer := typer.prompt("Choose", default="1", err=True)) not in numbered:
            warn(f"Give a number from 1 to {len(choices)}.")
    except typer.Abort as abort:
        if isinstance(abort.__context__, KeyboardInterrupt):
            raise KeyboardInterrupt from None
        return None
    return numbered[answer]


def init(
    agent: Annotated[
        str | None, typer.Option(metavar="NAME", help="The agent in Kitaru. By default, the one whose prompt is here.")
    ] = None,
    starter: Annotated[
        Literal["function", "rubric", "none"] | None,
        typer.Option(help="The evaluator to write, if the agent has none."),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Ask nothing, and take the likeliest answers.")] = False,
) -> None:
    """Set this project up for an agent that is recorded in Kitaru. Spends nothing, and overwrites no file."""
    from tracegrad_pipeline.kitaru.backend import KitaruBackend
    from tracegrad_pipeline.kitaru.connection import Connection
    from tracegrad_pipeline.onboarding import agent_search, checklist, starter_files, tool_rules
    from tracegrad_pipeline.reports.progress import PlainObserver
    from tracegrad_pipeline.store.settings import SETTINGS_FILE, load_settings

    store, choose = open_store(), (lambda question, choices: None) if yes else _ask
    kept = load_settings(store.root).kitaru

    def write(name: str, text: str) -> None:
        say(
            f"Wrote {name}."
            if starter_files.write_new(store.root / name, text)
            else f"{name} exists, and is left as it is."
        )

    with Connection() as connection:
        backend = KitaruBackend(connection)
        backend.server()
        found = agent_search.find_agent(backend, store, agent or (kept and kept.agent), choose, PlainObserver())
        named = kept.evaluator[0] if kept and kept.evaluator else None
        evaluator, evaluation = (named, None) if named else agent_search.find_scoring(backend, found, choose)
        script = store.root / starter_files.STARTER_FILE
        kind: str | None = "none" if evaluator or script.exists() else starter
        kind = (
            kind
            or _STARTERS[
                choose("No evaluator scores this agent. Start one from:", list(_STARTERS)) or "a plain function"
            ]
        )
        suggestions = tool_rules.infer(backend, found.session_ids, PlainObserver())
        tables = tool_rules.tables_text(suggestions)
        write(SETTINGS_FILE, starter_files.settings_text(found.version.agent_name, evaluator, evaluation, tables))
        if kind != "none":
            write(script.name, starter_files.starter_text("rubric" if kind == "rubric" else "function"))
        written, rules = script if script.exists() else None, load_settings(store.root).tools
        items = list(checklist.checklist(backend, store.root, found, evaluator, written, suggestions, rules))
    say("\n" + "\n".join(f"[{'x' if item.ready else ' '}] " + item.text.replace("\n", "\n    ") for item in items))
    unnamed = (
        f" --agent {found.version.agent_name}"
        if not (table := load_settings(store.root).kitaru) or not (table.agent or table.cohort)
        else ""
    )
    say(f"\nNext, edit the prompt and run: {checklist.verify_command(store.root, found)}{unnamed}")


def tools(
    cohort: flags.Cohort = None,
    agent: flags.Agent = None,
    last: flags.Last = None,
    since: flags.Since = None,
    tag: flags.Tag = None,
) -> None:
    """Print the [tools.NAME] tables that the sessions suggest. Spends nothing, and writes no file."""
    given = dict(locals())
    from tracegrad_pipeline.cli.progress import observing
    from tracegrad_pipeline.kitaru.backend import KitaruBackend
    from tracegrad_pipeline.kitaru.connection import Connection
    from tracegrad_pipeline.onboarding import tool_rules
    from tracegrad_pipeline.store.settings import SETTINGS_FILE, load_settings, parse_options

    settings = load_settings(open_store().root)
    options = settings.options(parse_options(given))
    with observing() as observer, Connection() as connection:
        backend = KitaruBackend(connection)
        backend.server()
        suggestions = tool_rules.infer(backend, tool_rules.named_sessions(backend, options), observer)
    if tables := tool_rules.tables_text(suggestions):
        say(tables.rstrip())
    if not suggestions:
        warn("No session called a tool, so there is no rule to suggest.")
    if exact := [each.tool for each in suggestions if not each.rule]:
        warn(f"No rule fits {listing(exact)}. Only the calls that a session recorded will be answered.")
    if kept := [each.tool for each in suggestions if each.rule and each.tool in settings.tools]:
        warn(f"{SETTINGS_FILE} already has a table for {listing(kept)}. Keep one table for each tool.")

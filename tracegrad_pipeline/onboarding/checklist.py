"""What is ready for a first verdict, and the command or import for what is not."""

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tracegrad_pipeline.model.assessment import UNCONCERNED
from tracegrad_pipeline.model.finding import finding
from tracegrad_pipeline.model.messages import CAUSES, import_to_change, word
from tracegrad_pipeline.model.options import ToolRule
from tracegrad_pipeline.onboarding.agent_search import Found
from tracegrad_pipeline.ports import VerificationBackend
from tracegrad_pipeline.rules.cohort import EXTENDED_FRAMEWORKS, agent_problems
from tracegrad_pipeline.rules.tools.inference import Suggestion
from tracegrad_pipeline.sources import git
from tracegrad_pipeline.sources.agent_command import adapter_use
from tracegrad_pipeline.sources.documents import is_structured
from tracegrad_pipeline.text import counted, listing


class Item(NamedTuple):
    ready: bool
    text: str


def _adapter(root: Path, found: Found, rules: Mapping[str, ToolRule]) -> Item:
    newest = found.sample[0]
    use = adapter_use(found.version.command, root / (found.version.working_dir or "."))
    framework = use.framework if use else newest.framework
    if newest.stamp or (use and use.extended):
        return Item(True, "The agent runs through tracegrad-agent.")
    if newest.imported and use is None:
        return Item(False, word(finding("imported_without_adapter", version=found.version.label)))
    needs = ["imported"] * newest.imported + [trait for each in found.sample for trait in each.traits]
    needs += ["prompt_shape"] * (found.several_parts and framework != "langgraph")
    needs += ["reworded"] * (framework in EXTENDED_FRAMEWORKS and any(rule.near for rule in rules.values()))
    if not needs:
        return Item(True, "Kitaru's own adapter can replay these sessions.")
    if framework not in EXTENDED_FRAMEWORKS:
        return Item(
            False,
            f"A session {CAUSES[needs[0]]}. Such sessions are left out, unless the agent runs through tracegrad-agent.",
        )
    extra = (framework or "").replace("_", "-")
    return Item(
        False,
        f"A session {CAUSES[needs[0]]}.\nInstall tracegrad-agent[{extra}] where the agent "
        f"runs.\n{import_to_change(framework)}",
    )


def _flaws(found: Found) -> Iterator[Item]:
    """A few are usual in production. Most of them would have verify refuse."""
    flaws = Counter(each.flaws[0] for each in found.sample if each.flaws and each.flaws[0] not in UNCONCERNED)
    for cause, count in flaws.most_common() if flaws.total() * 2 > len(found.sample) else ():
        yield Item(False, word(finding("sessions_excluded", count=count, total=len(found.sample), cause=cause)))


def _evaluator(found: Found, evaluator: str | None, starter: Path | None) -> Item:
    if evaluator:
        return Item(True, f"Evaluator {evaluator} scores the answers.")
    text = "No evaluator scores this agent. Without one, verify shows both answers and calls nothing better or worse."
    if starter:
        name = f"{found.version.agent_name}-quality"
        register = ["kitaru", "evaluator", "register", name, "--script", starter.name, "--entrypoint", "evaluate"]
        text += f"\nEdit {starter.name}, then: {shlex.join([*register, '--agent-id', found.version.agent_id])}"
        text += "\nThe next verify then scores the replays that are paid for."
    return Item(False, text)


def _tool_rules(suggestions: Sequence[Suggestion], rules: Mapping[str, ToolRule]) -> Iterator[Item]:
    if lacking := [each.tool for each in suggestions if each.rule and each.tool not in rules]:
        yield Item(False, f"tracegrad.toml has no rule for {listing(lacking)}. To print some: tracegrad tools")
    elif rules:
        yield Item(True, f"tracegrad.toml has rules for new or reworded calls of {listing(rules)}.")


def checklist(
    backend: VerificationBackend,
    root: Path,
    found: Found,
    evaluator: str | None,
    starter: Path | None,
    suggestions: Sequence[Suggestion],
    rules: Mapping[str, ToolRule],
) -> Iterator[Item]:
    version = found.version
    yield Item(
        True, f"{version.label} has {counted(len(found.session_ids), 'recent session')}. Left out: {found.left_out}."
    )
    yield from _flaws(found)
    yield from (Item(False, word(each)) for each in agent_problems(version))
    if found.prompt_file:
        yield Item(True, f"Its prompt is in {found.prompt_file.relative_to(root)}.")
    else:
        yield Item(
            False, "No file here holds the recorded prompt. Save the edited prompt as a text file, and name that."
        )
    yield _adapter(root, found, rules)
    yield from _tool_rules(suggestions, rules)
    yield _evaluator(found, evaluator, starter)
    problems = backend.worker_problems(version, [])
    yield Item(not problems, problems[0] if problems else "A worker is polling.")


def verify_command(root: Path, found: Found) -> str:
    file = found.prompt_file
    base = ["--base", git.main_branch(root)] if file and git.tracked_files(root) is not None else []
    copy = ["--prompt", f"COPY_OF_{file.name}"] if file and not base and is_structured(file.name) else []
    return shlex.join(
        ["tracegrad", "verify", "--candidate", str(file.relative_to(root)) if file else "FILE", *base, *copy]
    )

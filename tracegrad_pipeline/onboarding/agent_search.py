"""What Kitaru and the repository show of an agent. Nothing is created or spent."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tracegrad_pipeline.errors import Refusal
from tracegrad_pipeline.model.catalog import AgentVersion
from tracegrad_pipeline.model.options import Options
from tracegrad_pipeline.model.session import Evaluation, Trace, whole_prompt
from tracegrad_pipeline.ports import Observer, VerificationBackend
from tracegrad_pipeline.rules.prompts.rewrite import distinct_prompts
from tracegrad_pipeline.sources.prompt_search import prompt_file
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.text import listing
from tracegrad_pipeline.verify.proposal.sessions import select_newest
from tracegrad_pipeline.verify.traces import Traces

Choose = Callable[[str, Sequence[str]], str | None]
"""From a question and its answers, likeliest first, to one of them. None when nobody is there to ask."""

_SAMPLED_SESSIONS = 12
_MOST_AGENTS_LOOKED_AT = 20
HOW_TO_RECORD = """\
To record sessions:
1. Register the command that runs your agent:
   kitaru agent register {agent} --command 'python agent.py' --working-dir "$PWD"
2. Wrap the agent, and give it the version's id that this prints. By framework:
   from tracegrad_agent.pydantic_ai import KitaruAgent       # KitaruAgent(agent, agent_version_id=ID)
   from tracegrad_agent.langgraph import KitaruGraphRunner   # KitaruGraphRunner(graph, agent_version_id=ID)
   from tracegrad_agent.openai_agents import KitaruRunner    # KitaruRunner(agent_version_id=ID).run(agent, ...)
3. Use the agent, or import its traces with `kitaru session import`. Then run tracegrad init again."""


@dataclass(frozen=True)
class Found:
    version: AgentVersion
    session_ids: list[str]
    left_out: str
    sample: list[Trace]
    several_parts: bool
    prompt_file: Path | None


def _has_sessions(backend: VerificationBackend, name: str) -> bool:
    return next(backend.newest_sessions(backend.agent_id(name), None, None, 1), None) is not None


def _look_at(backend: VerificationBackend, store: Store, name: str, observer: Observer) -> Found:
    if not _has_sessions(backend, name):
        raise Refusal(f"{name} has no production session yet.\n{HOW_TO_RECORD.format(agent=name)}")
    selection, traces = select_newest(backend, Options(agent=name)), Traces(backend, store)
    sample = traces.baselines(selection.sessions[:_SAMPLED_SESSIONS], observer)
    prompts = list(map(traces.prompt, distinct_prompts(sample)))
    return Found(
        version=backend.agent_version(selection.agent_version_id),
        session_ids=[each.id for each in selection.sessions],
        left_out=selection.left_out,
        sample=sample,
        several_parts=any(len(parts) > 1 for parts in prompts),
        prompt_file=prompt_file(store.root, list(map(whole_prompt, prompts[:_SAMPLED_SESSIONS]))),
    )


def find_agent(
    backend: VerificationBackend, store: Store, name: str | None, choose: Choose, observer: Observer
) -> Found:
    if name:
        return _look_at(backend, store, name, observer)
    known = backend.agent_names()
    names = [each for each in known if _has_sessions(backend, each)]
    if not names:
        lack = "No agent in Kitaru has a production session yet." if known else "Kitaru has no agent yet."
        raise Refusal(f"{lack}\n{HOW_TO_RECORD.format(agent='NAME')}")
    looked_at = {
        each: _look_at(backend, store, each, observer) for each in names if len(names) <= _MOST_AGENTS_LOOKED_AT
    }
    choices = [each for each, found in looked_at.items() if found.prompt_file] or names
    chosen = choices[0] if len(choices) == 1 else choose("Which agent?", choices)
    if chosen is None:
        raise Refusal(f"Several agents have sessions. Name one with --agent: {listing(choices)}.")
    return looked_at.get(chosen) or _look_at(backend, store, chosen, observer)


def _commonest(question: str, names: Sequence[str], choose: Choose) -> str | None:
    ranked = [name for name, _ in Counter(names).most_common()]
    return (choose(question, ranked) if ranked[1:] else None) or next(iter(ranked), None)


def find_scoring(backend: VerificationBackend, found: Found, choose: Choose) -> tuple[str | None, str | None]:
    """The evaluator, and the evaluation that decides where it yields several."""
    scores: list[Evaluation] = [
        each for each in backend.stored_evaluations(found.session_ids) if not each.evaluator.startswith("tracegrad-")
    ]
    # Kitaru's built-in evaluators count costs and faults, and say nothing of whether an answer is good.
    names = [each.evaluator for each in scores] or backend.agent_scorers(found.version.agent_id)
    evaluator = _commonest(
        "Which evaluator says whether an answer is good?",
        [each for each in names if not each.startswith("kitaru/")],
        choose,
    )
    own = sorted((each for each in scores if each.evaluator == evaluator), key=lambda each: each.passed is None)
    several = len({each.name for each in own}) > 1
    return evaluator, _commonest(
        "Which of its evaluations decides?", [each.name for each in own], choose
    ) if several else None

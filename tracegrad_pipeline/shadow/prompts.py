"""The prompt that each sample is to be sent."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from tracegrad_pipeline.errors import InvalidInput
from tracegrad_pipeline.model.change import Change, Edit, Text
from tracegrad_pipeline.model.finding import finding
from tracegrad_pipeline.model.messages import CAUSES, NeedsBaseline, word
from tracegrad_pipeline.model.session import Recording, whole_prompt
from tracegrad_pipeline.model.steps import Step
from tracegrad_pipeline.rules.prompts.lineage import kept_strings
from tracegrad_pipeline.rules.prompts.patterns import CannotFill
from tracegrad_pipeline.rules.prompts.rewrite import Rewriter, distinct_prompts
from tracegrad_pipeline.shadow.batch import Prompt
from tracegrad_pipeline.shadow.labels import ProductionSession
from tracegrad_pipeline.shadow.request import ShadowRequest
from tracegrad_pipeline.shadow.templates import (
    Unreplayable,
    compile_template,
    in_jinja,
    in_syntax_of,
    render,
    variables,
)
from tracegrad_pipeline.sources.documents import differing_strings, is_structured, read_document
from tracegrad_pipeline.text import listing, resemblance

Sampled = tuple[ProductionSession, Recording]

# A template is an agent's if it shares this much more of its words with that agent's prompt than with any other.
_CLEAR_LEAD = 0.15


def _edits(name: str, baseline: str, candidate: str) -> list[Edit]:
    if not is_structured(name):
        return [Edit(before=Text.plain(baseline), after=Text.plain(candidate))]
    if edits := differing_strings(name, read_document(name, baseline), read_document(name, candidate)):
        return edits
    raise InvalidInput(f"{name} has the same strings as its baseline, so there is no template to try.")


def _like(baseline: str, candidate: str, execution: ProductionSession) -> str:
    return in_syntax_of(baseline, candidate, variables(execution))


def _prompts_by_agent(recording: Recording) -> dict[str, list[str]]:
    """The parts of each agent's first prompt."""
    calls = reversed(recording.trace.model_calls)
    return {call.speaker: recording.prompts[call.prompt_hash] for call in calls if call.prompt_hash}


class Prompter:
    def __init__(self, request: ShadowRequest, step: Step, step_template: str | None, samples: Sequence[Sampled]):
        self._request, self._role, self._step_template, self._samples = request, step.prompt, step_template, samples
        self._name = request.template_file or "The template"
        self._step_file = step.template or ""
        candidate, baseline = request.prompt_template, request.baseline_template
        self._edits = None if candidate is None or baseline is None else _edits(self._name, baseline, candidate)
        strings = read_document(self._name, baseline or "").strings if self._edits else []
        self._kept = kept_strings((each.text for each in strings), self._edits or [], [])
        if candidate is not None and baseline is None:
            if is_structured(self._name):
                raise NeedsBaseline(finding("template_holds_more", file=self._name))
            if step_template is None and not any(execution.template for execution, _ in samples):
                compile_template(candidate)

    def _recorded(self, recording: Recording) -> str:
        return (recording.system_prompt if self._role == "system" else recording.user_prompt) or ""

    def _edited(self, recording: Recording, edits: list[Edit], *, literal: bool = False) -> Prompt | None:
        """As on the verify path: the edit lands on the prompts that its baseline matches, and on no others."""
        system = self._role == "system"
        parts = recording.prompts if system else {"": [self._recorded(recording)]}
        rewriter = Rewriter(Change(edits=edits, kept=self._kept), parts.__getitem__, literal=literal)
        try:
            made = [rewriter.rewrite(each) for each in (distinct_prompts([recording.trace]) if system else parts)]
        except CannotFill as error:
            if error.problem == "unrecorded_value":
                raise Unreplayable(f"it recorded no value for {error.what}, on line {error.line}") from error
            raise Unreplayable(
                word(finding(error.problem, file=self._name, line=error.line, what=error.what))
            ) from None
        text = next((whole_prompt(each.after) for each in made if each.landed), None)
        return (
            None if text is None else Prompt(role=self._role, text=text, edits=edits if system else [], kept=self._kept)
        )

    @cached_property
    def _owners(self) -> set[str] | None:
        """The agents whose prompt a whole template stands for, where the samples show several."""
        recorded = [(execution, _prompts_by_agent(recording)) for execution, recording in self._samples]
        if all(len({whole_prompt(parts) for parts in prompts.values()}) < 2 for _, prompts in recorded):
            return None
        scores: dict[str, float] = {}
        for execution, prompts in recorded:
            templates = list(filter(None, [self._request.prompt_template or execution.template]))
            for agent, parts in prompts.items():
                likeness = [resemblance(whole_prompt(parts), template) for template in templates]
                scores[agent] = max([scores.get(agent, 0), *likeness])
        best = max(scores, key=scores.__getitem__)
        twins = {name for _, prompts in recorded for name, parts in prompts.items() if parts == prompts.get(best)}
        if any(scores[best] - score < _CLEAR_LEAD for name, score in scores.items() if name not in twins):
            agents = listing(name or "the first" for name in scores)
            raise NeedsBaseline(finding("template_of_several_agents", agents=agents))
        return twins

    def _replacing(self, recording: Recording, text: str) -> Prompt:
        if not text.strip():
            raise Unreplayable(f"the template renders an empty {self._role} prompt")
        if self._role == "user" or not self._recorded(recording).strip():
            return Prompt(role=self._role, text=text)
        prompts, owners = _prompts_by_agent(recording), self._owners or {recording.trace.root_calls[0].speaker}
        if not owners & prompts.keys():
            raise Unreplayable(f"it {CAUSES['not_reached']}")
        calls = (call for call in recording.trace.model_calls if call.speaker in owners and call.prompt_hash)
        # LangGraph's middleware appends blocks of its own, which are no part of the template.
        own = slice(1 if recording.trace.framework == "langgraph" else None)
        replaced = dict.fromkeys(whole_prompt(recording.prompts[call.prompt_hash or ""][own]) for call in calls)
        edits = [Edit(before=Text.plain(old), after=Text.plain(text)) for old in replaced]
        return self._edited(recording, edits, literal=True) or Prompt(role=self._role, text=text)

    def _rerendered(self, execution: ProductionSession, recording: Recording) -> Prompt:
        source = self._request.prompt_template or execution.template
        if source is None:
            raise Unreplayable("no template was given, and the session recorded none")
        recorded = [self._recorded(recording), *map(whole_prompt, recording.prompts.values())]
        try:
            text = render(compile_template(in_jinja(source, "\n".join(recorded))), variables(execution))
        except (Unreplayable, InvalidInput) as error:
            # What no context holds may still be read from the recorded prompt, given the template that made it.
            known = [execution.template, None if is_structured(self._step_file) else self._step_template]
            for baseline in dict.fromkeys(filter(None, known)):
                with suppress(Unreplayable):
                    if prompt := self._edited(recording, _edits("", baseline, _like(baseline, source, execution))):
                        return prompt
            if isinstance(error, InvalidInput):
                raise Unreplayable(f"its template cannot be used. {error}") from error
            raise
        return self._replacing(recording, text)

    def prompt_for(self, execution: ProductionSession, recording: Recording) -> Prompt:
        if self._request.mode == "rendered":
            if self._role == "user" and not self._recorded(recording).strip():
                raise Unreplayable("it recorded no user prompt")
            return Prompt(role=self._role, text=self._recorded(recording), overridden=False)
        if self._edits is None:
            return self._rerendered(execution, recording)
        edits, baseline = self._edits, self._request.baseline_template or ""
        if not is_structured(self._name):
            edits = _edits(self._name, baseline, _like(baseline, self._request.prompt_template or "", execution))
        if prompt := self._edited(recording, edits):
            return prompt
        raise Unreplayable(
            "none of its prompts matches the baseline template. Name the version that it ran under as the baseline"
        )

"""What each sample is sent, and whether its replay shows that it was."""

import math

from jinja2 import Template
from pydantic import JsonValue

from tracegrad_pipeline.errors import InvalidInput
from tracegrad_pipeline.model.session import Recording
from tracegrad_pipeline.model.steps import Step
from tracegrad_pipeline.rules.models import was_used
from tracegrad_pipeline.shadow.batch import Answer, Prompt
from tracegrad_pipeline.shadow.checks import pointed
from tracegrad_pipeline.shadow.labels import Execution
from tracegrad_pipeline.shadow.rendering import Unreplayable, compile_template, render, variables
from tracegrad_pipeline.shadow.request import Mode
from tracegrad_pipeline.text import EXCERPT_LENGTH, as_text, listing, shorten, trimmed_hash


def answer_text(output: JsonValue, step: Step) -> str:
    summary = pointed(output, step.summary)
    shown = output if summary is None else summary
    return "" if shown is None else as_text(shown)


def answer(output: JsonValue, step: Step) -> Answer:
    confidence = pointed(output, step.confidence)
    numeric = isinstance(confidence, int | float) and not isinstance(confidence, bool) and math.isfinite(confidence)
    return Answer.model_validate(
        {
            "summary": shorten(answer_text(output, step), EXCERPT_LENGTH),
            "confidence": confidence if numeric else None,
        }
    )


def _rerendered(execution: Execution, template: Template | None) -> str:
    if template is None:
        if execution.template is None:
            raise Unreplayable("no template was given, and the session recorded none")
        try:
            template = compile_template(execution.template)
        except InvalidInput as error:
            raise Unreplayable(f"its recorded template cannot be used. {error}") from error
    return render(template, variables(execution))


def prompt_for(
    execution: Execution,
    recording: Recording,
    step: Step,
    mode: Mode,
    template: Template | None,
    *,
    same_agent: bool,
) -> Prompt:
    if "conversation" in recording.trace.traits:
        raise Unreplayable("it continued a conversation that its inputs do not hold")
    recorded = recording.system_prompt if step.prompt == "system" else recording.user_prompt
    text = recorded if mode == "rendered" else _rerendered(execution, template)
    if not text or not text.strip():
        cause = "it recorded no" if mode == "rendered" else "the template renders an empty"
        raise Unreplayable(f"{cause} {step.prompt} prompt")
    if step.prompt == "system" and "instructions" in recording.trace.traits:
        if mode == "rendered" and same_agent:
            return Prompt(role="system", text=text, overridden=False)
        raise Unreplayable(
            "its prompt is in PydanticAI's `instructions`, which the model would get as well as the candidate's; "
            "use `system_prompt=`"
        )
    return Prompt(role=step.prompt, text=text)


def unconfirmed(result: Recording, prompt: Prompt, model: str | None, recorded_model: str | None) -> str | None:
    """Why the replay's own nodes do not show the candidate at work."""
    calls = result.trace.root_calls
    if not calls:
        return "the replay recorded no root model call, so the candidate cannot be confirmed"
    served = [call for call in calls if call.model]
    if model and not (served and all(was_used(model, call, (recorded_model or "").split("+")) for call in served)):
        actual = listing(call.model or "" for call in served)
        return f"the candidate model {model} was not used: the replay was served by {actual}"
    user_prompt = {trimmed_hash(result.user_prompt or "")}
    sent = {call.prompt_hash for call in calls} if prompt.role == "system" else user_prompt
    if sent != {trimmed_hash(prompt.text)}:
        return f"the {prompt.role} prompt was not used: the replay's model calls show another"
    return None

"""What a person asks of a batch, and the allowlist that may refuse it."""

from collections.abc import Collection
from typing import Literal, Self

from pydantic import Field, model_validator

from tracegrad_pipeline.errors import Forbidden
from tracegrad_pipeline.records import StrictRecord

DEFAULT_K = 20
MAX_K = 100
MAX_TEMPLATE_LENGTH = 1_000_000
_EXECUTOR = "kitaru:"

Mode = Literal["rendered", "rerender"]
Tools = Literal["live", "recorded"]


class Selector(StrictRecord):
    agent: str | None = None
    model: str | None = None
    provider: str | None = None
    prompt_hash: str | None = None
    """Whole, or its beginning."""
    agent_version: str | int | None = None


class ShadowRequest(StrictRecord):
    step: str = Field(min_length=1, description="A [steps.NAME] table, or a Kitaru agent's name.")
    bucket: dict[str, str] | None = Field(None, description="A selector; the current bucket by default.")
    model: str | None = Field(None, min_length=1, description="The candidate model, as the agent's framework names it.")
    agent: str | None = Field(None, min_length=1, description="The candidate agent, NAME[@VERSION].")
    prompt_template: str | None = Field(
        None, max_length=MAX_TEMPLATE_LENGTH, description="The candidate template's text."
    )
    baseline_template: str | None = Field(
        None, max_length=MAX_TEMPLATE_LENGTH, description="Today's template, to read each session's values with."
    )
    template_file: str | None = Field(None, description="The file's name, if it is Python, YAML, JSON or TOML.")
    mode: Mode = Field("rendered", description="Resend the recorded prompt, or render a template anew.")
    k: int = Field(DEFAULT_K, ge=1, le=MAX_K, description="How many of the latest labelled sessions to replay.")
    tools: Tools = Field("live", description="Call tools for real, or serve each baseline's own results.")

    @model_validator(mode="after")
    def _template_needs_rerender(self) -> Self:
        if self.mode == "rendered" and self.prompt_template is not None:
            raise ValueError(
                "mode 'rendered' resends the recorded prompt, so it takes no template. Use mode 'rerender'."
            )
        if self.baseline_template is not None and self.prompt_template is None:
            raise ValueError("A baseline is the earlier version of a candidate template. Give that template too.")
        return self


def agent_name(reference: str) -> str:
    return reference.removeprefix(_EXECUTOR).partition("@")[0]


def is_safe(agent: str, safe_agents: Collection[str]) -> bool:
    return _EXECUTOR + agent_name(agent) in safe_agents


def require_enabled(safe_agents: Collection[str]) -> None:
    if not safe_agents:
        raise Forbidden(
            "Shadow replay is off, because it calls tools for real. List the agents whose tools only read "
            'under replay.safe_agents in tracegrad.toml: [replay] safe_agents = ["kitaru:NAME"]'
        )


def require_safe(agents: Collection[str], safe_agents: Collection[str]) -> None:
    require_enabled(safe_agents)
    if unsafe := sorted({_EXECUTOR + agent_name(agent) for agent in agents if not is_safe(agent, safe_agents)}):
        raise Forbidden(
            f"Not in replay.safe_agents: {', '.join(unsafe)}. It lists {', '.join(safe_agents)}. Check the spelling. "
            "Both the recorded and the candidate agent must be "
            "listed in tracegrad.toml. List an agent only if its tools only read."
        )

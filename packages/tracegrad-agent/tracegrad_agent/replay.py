"""The one replay that a worker's process performs."""

import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import ClassVar, NoReturn
from uuid import UUID

from kitaru.api_models.v1.replay import ReplayResponse
from kitaru.api_models.v1.replay_config import HistoryConfig, ReplayOverride, StaticConfig, ToolPolicyOnMiss

from tracegrad_agent.brief import CARRIER, NEEDS_EXTENSION, Json, read_brief
from tracegrad_agent.client import ask
from tracegrad_agent.history import History
from tracegrad_agent.identity import Identity
from tracegrad_agent.prompts import Prompts
from tracegrad_agent.safety import Stopped
from tracegrad_agent.session_writer import SessionWriter
from tracegrad_agent.shared.hashing import digest

# tracegrad finds a shadow replay again by this evaluator. It is there even when there is no brief.
_MARKER = "tracegrad-replay-marker"


def in_a_replay() -> bool:
    return bool(os.environ.get("KITARU_REPLAY_ID"))


def in_a_task() -> bool:
    """A task brings its own agent and version, and Kitaru refuses a session that names others."""
    return bool(os.environ.get("KITARU_TASK_ID"))


def _runs_no_tool(response: ReplayResponse) -> bool:
    """As every policy on tracegrad's verify path. Answers that people wrote for a replay of their own are Kitaru's."""
    policy = response.tool_policy
    configs = [policy.default, *(config for name, config in policy.tools.items() if name != NEEDS_EXTENSION)]
    kinds = (HistoryConfig, StaticConfig) if CARRIER in policy.tools else (HistoryConfig,)
    return all(isinstance(config, kinds) and config.on_miss is ToolPolicyOnMiss.FAIL for config in configs)


def _is_ours(response: ReplayResponse) -> bool:
    marked = any(config.evaluator == _MARKER for config in response.evaluators)
    return marked or CARRIER in response.tool_policy.tools or _runs_no_tool(response)


class Replay:
    current: ClassVar["Replay | None"] = None
    """Set once the agent has begun."""
    _entered: ClassVar[bool] = False

    def __init__(self, response: ReplayResponse, *, prompts_quote_answers: bool) -> None:
        self.guarded, self.brief = _runs_no_tool(response), read_brief(response.tool_policy)
        self.history = History(response, self.brief)
        self.prompts = Prompts(self.brief, prompts_quote_answers=prompts_quote_answers) if self.brief else None
        self.override = override = response.override or ReplayOverride()
        if self.brief:
            asked = {"model": self.brief.model, "prompt": self.brief.prompt or override.prompt, "system_prompt": None}
            self.override = override.model_copy(update=asked)
        self.spent = False
        """Whether a model has been called."""

    @classmethod
    def begin(cls, response: ReplayResponse | None, *, prompts_quote_answers: bool = False) -> "Replay | None":
        """None for a recording, and for a replay that runs tools and is not tracegrad's: those are left to Kitaru."""
        cls.current = (
            cls(response, prompts_quote_answers=prompts_quote_answers) if response and _is_ours(response) else None
        )
        return cls.current

    def opening(self, form: str) -> Json:
        return (self.brief.opening or {}).get(form) if self.brief else None

    def prompt(self, speaker: str, live: Sequence[str], trail: Sequence[str] | None = None) -> list[str]:
        """By default, what has led up to a call is the tools that have been answered."""
        if self.prompts is None:
            return list(live)
        return self.prompts.choose(speaker, live, digest(sorted(self.history.served if trail is None else trail), 16))


@cache
def _asked_for() -> ReplayResponse:
    """For what happens before the agent has begun."""
    return ask(lambda client: client.replays.get(UUID(os.environ["KITARU_REPLAY_ID"])))


def is_guarded() -> bool:
    return Replay.current.guarded if Replay.current else in_a_replay() and _runs_no_tool(_asked_for())


def identify(identity: Identity, writer: SessionWriter) -> None:
    """Say which agent a run begins at, for its recording and for its replay."""
    if identity.key:
        writer.stamp["identity"] = identity.key
    if Replay.current and Replay.current.prompts:
        Replay.current.prompts.identity = identity


def stray(tool: str) -> Stopped:
    cause = f"{tool} is called outside the recorded agent, where history has no answer. Call that code from a tool"
    return Stopped(cause, spent=True)


def is_nested() -> bool:
    """A wrapped agent that runs within the one being replayed is no session of its own."""
    return Replay._entered and Replay.current is not None


def _exit(code: int) -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    os._exit(code)


def _ends_the_process() -> bool:
    if not (in_a_replay() and in_a_task()):
        return False
    with suppress(Exception):
        return Replay.current is not None or _is_ours(_asked_for())
    return True  # Kitaru does not say whose it is, and stopping is the safe guess.


@contextmanager
def the_run() -> Iterator[None]:
    """End the process with its run, in every replay of tracegrad's, even one whose tools are live.

    What a program does next, such as sending the answer or handling the failure, would happen for real.
    """
    Replay._entered = in_a_replay()
    try:
        yield
    except BaseException:
        if _ends_the_process():
            traceback.print_exc()
            _exit(1)
        raise
    else:
        if _ends_the_process():
            _exit(0)
    finally:
        Replay._entered = False

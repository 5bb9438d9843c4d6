"""Reading each session from the backend at most once."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import islice

from tracegrad_pipeline.errors import NotFound
from tracegrad_pipeline.model.session import SessionRef, Trace
from tracegrad_pipeline.model.verdict import ToolResult
from tracegrad_pipeline.ports import Backend, Observer
from tracegrad_pipeline.records import StoredRecord
from tracegrad_pipeline.rules.tools.stubs import acknowledgement
from tracegrad_pipeline.store.cache import Cache
from tracegrad_pipeline.store.folder import Store

_EXAMPLE_SESSIONS = 5


class RecordedPrompt(StoredRecord):
    parts: list[str]


class Traces:
    """A trace holds only the hashes of its prompts, since a cohort's may not fit in memory. `prompt` finds them."""

    def __init__(self, backend: Backend, store: Store) -> None:
        self._backend = backend
        self._traces, self._prompts = Cache(store, Trace), Cache(store, RecordedPrompt)
        self._holders: dict[str, str] = {}
        self.prompt = lru_cache(maxsize=64)(self._prompt)

    def remember(self, traces: Iterable[Trace]) -> None:
        for trace in traces:
            for call in trace.model_calls:
                self._holders.setdefault(call.prompt_hash or "", trace.session_id)

    def read(
        self,
        sessions: Sequence[SessionRef],
        on_read: Callable[[int], None] | None = None,
        *,
        with_prompts: bool = False,
    ) -> dict[str, Trace]:
        """By session id. Deleted sessions are left out."""
        settled = {session.id for session in sessions if not session.changeable}
        traces = {session: trace for session in settled if (trace := self._traces.get(session))}
        written: set[str] = set()
        for recording in self._backend.recordings([session.id for session in sessions if session.id not in traces]):
            trace = traces[recording.trace.session_id] = recording.trace
            for prompt_hash in recording.prompts.keys() - written if with_prompts else ():
                self._prompts.put(prompt_hash, RecordedPrompt(parts=recording.prompts[prompt_hash]))
                written.add(prompt_hash)
            if trace.finished and trace.session_id in settled:
                self._traces.put(trace.session_id, trace)
            if on_read:
                on_read(len(traces))
        self.remember(traces.values())
        return traces

    def baselines(self, sessions: Sequence[SessionRef], observer: Observer) -> list[Trace]:
        traces = self.read(
            sessions, lambda done: observer.progress("Reading baselines", done, len(sessions)), with_prompts=True
        )
        return [traces[session.id] for session in sessions if session.id in traces]

    def stub_for(self, tool: str, baselines: Iterable[Trace]) -> ToolResult | None:
        """In the shape of what the tool answered in the first of these sessions that called it."""
        callers = (each for each in baselines if any(c.name == tool and c.result_hash for c in each.tool_calls))
        recordings = list(self._backend.recordings([each.session_id for each in islice(callers, _EXAMPLE_SESSIONS)]))
        calls = [call for recording in recordings for call in recording.calls if call.name == tool]
        stub = acknowledgement(calls) if calls else None
        return None if stub is None else ToolResult(number=min(each.trace.number for each in recordings), result=stub)

    def _prompt(self, prompt_hash: str) -> list[str]:
        if cached := self._prompts.get(prompt_hash):
            return cached.parts
        for recording in self._backend.recordings([self._holders[prompt_hash]]):
            if prompt_hash in recording.prompts:
                self._prompts.put(prompt_hash, RecordedPrompt(parts=recording.prompts[prompt_hash]))
                return recording.prompts[prompt_hash]
        raise NotFound(f"Session {self._holders[prompt_hash]} was deleted or changed as it was read. Ask again.")

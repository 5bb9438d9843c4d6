"""Reading each session from the backend at most once."""

from collections.abc import Callable, Sequence

from tracegrad_pipeline.model.run import Cohort
from tracegrad_pipeline.model.session import SessionRef, Trace
from tracegrad_pipeline.ports import Backend, Observer, VerificationBackend
from tracegrad_pipeline.records import StoredRecord
from tracegrad_pipeline.store.cache import Cache
from tracegrad_pipeline.store.folder import Store


class RecordedPrompt(StoredRecord):
    text: str


def read_traces(
    backend: Backend,
    store: Store,
    sessions: Sequence[SessionRef],
    on_read: Callable[[int], None] | None = None,
) -> dict[str, Trace]:
    """By session id. Deleted sessions are left out."""
    cache = Cache(store, Trace)
    settled = {session.id for session in sessions if not session.changeable}
    traces = {session: trace for session in settled if (trace := cache.get(session))}
    for recording in backend.recordings([session.id for session in sessions if session.id not in traces]):
        trace = traces[recording.trace.session_id] = recording.trace
        if trace.finished and trace.session_id in settled:
            cache.put(trace.session_id, trace)
        if on_read:
            on_read(len(traces))
    return traces


def recorded_prompt(backend: Backend, store: Store, trace: Trace) -> str:
    """The text of a trace's first root prompt, of which the trace holds only the hash."""
    cache, key = Cache(store, RecordedPrompt), str(trace.root_calls[0].prompt_hash)
    if cached := cache.get(key):
        return cached.text
    for recording in backend.recordings([trace.session_id]):
        text = (recording.system_prompt or "").replace("\r\n", "\n").removeprefix("\ufeff")
        cache.put(key, RecordedPrompt(text=text))
        return text
    return ""


def read_baselines(backend: VerificationBackend, store: Store, cohort: Cohort, observer: Observer) -> list[Trace]:
    """In the order in which they will be replayed."""
    sessions = backend.cohort_sessions(cohort)
    traces = read_traces(
        backend, store, sessions, lambda done: observer.progress("Reading baselines", done, len(sessions))
    )
    return [traces[session.id] for session in sessions if session.id in traces]

"""The tool rules that `init` writes and `tracegrad tools` prints."""

from collections.abc import Iterator, Sequence

from tracegrad_pipeline.model.options import Options
from tracegrad_pipeline.model.session import Recording
from tracegrad_pipeline.ports import Observer, VerificationBackend
from tracegrad_pipeline.reports.tool_tables import table
from tracegrad_pipeline.rules.tools.inference import Suggestion, suggest_rules
from tracegrad_pipeline.text import counted
from tracegrad_pipeline.verify.proposal.sessions import select_newest

_HEADING = """\
# How a replay's call is answered when the recording has none just like it. No rule ever runs a tool.
# These were inferred from the sessions, so check that they are true of your tools."""


def named_sessions(backend: VerificationBackend, options: Options) -> list[str]:
    """It freezes no cohort."""
    if options.cohort:
        return [each.id for each in backend.cohort_sessions(backend.cohort(options.cohort))]
    return [each.id for each in select_newest(backend, options).sessions]


def infer(backend: VerificationBackend, sessions: Sequence[str], observer: Observer) -> list[Suggestion]:
    def recordings() -> Iterator[Recording]:
        for done, recording in enumerate(backend.recordings(sessions), 1):
            observer.progress("Reading tool calls", done, len(sessions))
            yield recording

    return suggest_rules(recordings())


def tables_text(suggestions: Sequence[Suggestion]) -> str:
    tables = [
        table(
            each.tool, counted(each.calls, "recorded call"), each.rule.model_dump(exclude_defaults=True), each.reasons
        )
        for each in suggestions
        if each.rule
    ]
    return "\n\n".join([_HEADING, *tables]) + "\n" if tables else ""

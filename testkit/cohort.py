"""A hand-built cohort whose replays are spelled with one letter each, for the rules' tables.

G passed, B failed its evaluation, C crashed, M missed a tool call, R was refused by the adapter, U has no score,
X was cancelled before it began, and P is pending. A session is "RECORDING CANDIDATE/BASELINE", as in "G BB/G".
"""

from testkit import records
from testkit.turns import BASELINE, CANDIDATE
from tracegrad_pipeline.model.trial import NEEDS_EXTENSION, Note, Replay
from tracegrad_pipeline.rules.attempts import with_asked
from tracegrad_pipeline.rules.outcomes import Scorer
from tracegrad_pipeline.rules.plan import Policy

_STATUS = {"G": "completed", "B": "completed", "U": "completed", "X": "canceled", "P": "pending"}


def _score(session, letter):
    return [records.evaluation(session, float(letter == "G"), passed=letter == "G")] if letter in "GB" else []


def replay(session, name, letter, prompt=CANDIDATE, **fields):
    missed = [records.tool_call(None, "missed", error="No history result")] * (letter == "M")
    error = {"C": "boom", "M": "No history result", "R": NEEDS_EXTENSION}.get(letter)
    result = None if letter in "XPR" else records.trace(name, prompt, tool_calls=missed, error=error, **fields)
    status = _STATUS.get(letter, "failed")
    return Replay(id=name, baseline_id=session, status=status, error=error, result_id=result and name, result=result)


class Cohort:
    def __init__(self, *sessions, tools=None, **options):
        baselines, replays, scores = [], {CANDIDATE: [], BASELINE: []}, []
        for number, spelled in enumerate(sessions):
            session, (recorded, _, replayed) = str(number), spelled.partition(" ")
            baselines.append(records.trace(session, BASELINE, number))
            scores += _score(session, recorded)
            for side, (prompt, letters) in enumerate(zip(replays, replayed.split("/"), strict=False)):
                for ordinal, letter in enumerate(letters):
                    name = f"{session}-{side}-{ordinal}"
                    replays[prompt].append(
                        replay(session, name, letter, prompt).model_copy(update={"ordinal": ordinal})
                    )
                    scores += _score(name, letter)
        self.context = records.context(records.run(), baselines, tools=tools, **options)
        self.options = self.context.proposal.options
        note = with_asked(Note(), self.options)
        self.evidence = records.evidence(
            self.context, replays[CANDIDATE], scores, replays[BASELINE], **note.model_dump()
        )
        self.states = self.context.checker.states(self.evidence)
        self.outcome = Scorer(self.context.readings(self.evidence.scores), note).read

    def policy(self, **given):
        return Policy(self.options, self.context.needed, fixable=self.context.fixable, outcome=self.outcome, **given)

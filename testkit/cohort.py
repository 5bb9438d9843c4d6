"""A hand-built cohort whose replays are spelled with one letter each, for the rules' tables.

G passed, B failed its evaluation, C crashed, O met an outage of the provider, M missed a tool call, R was refused
by the adapter, U has no score, X was cancelled before it began, and P is pending. A small letter is a replay of the
baseline that was run for another candidate. A session is "RECORDING CANDIDATE/BASELINE", as in "G BB/G".
"""

from testkit import records
from testkit.turns import BASELINE, CANDIDATE
from tracegrad_pipeline.model.options import Options
from tracegrad_pipeline.model.trial import NEEDS_EXTENSION, Note, Replay
from tracegrad_pipeline.rules.attempts import with_asked
from tracegrad_pipeline.rules.fail_on import tripped_rules
from tracegrad_pipeline.rules.outcomes import Scorer
from tracegrad_pipeline.rules.plan import Policy, plan
from tracegrad_pipeline.verify.comparison import conclude

_STATUS = {"G": "completed", "B": "completed", "U": "completed", "X": "canceled", "P": "pending"}


def _score(session, letter):
    return [records.evaluation(session, float(letter == "G"), passed=letter == "G")] if letter in "GB" else []


def replay(session, name, letter, prompt=CANDIDATE, **fields):
    missed = [records.tool_call(None, "missed", error="No history result")] * (letter == "M")
    error = {"C": "boom", "O": "status_code: 503", "M": "No history result", "R": NEEDS_EXTENSION}.get(letter)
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
                    label = {"ordinal": ordinal, "for_candidate": "another" if letter.islower() else None}
                    replays[prompt].append(replay(session, name, letter.upper(), prompt).model_copy(update=label))
                    scores += _score(name, letter.upper())
        self.context = records.context(records.run(), baselines, tools=tools, **options)
        self.options = self.context.proposal.options
        note = with_asked(Note(), self.options)
        self.evidence = records.evidence(
            self.context, replays[CANDIDATE], scores, replays[BASELINE], **note.model_dump()
        )
        self.states = self.context.checker.states(self.evidence)
        self.outcome = Scorer(self.context.readings(self.evidence.scores), note).read

    @property
    def result(self):
        return conclude(self.context, self.evidence, self.states).verification.result

    @property
    def tripped(self):
        """What `--fail-on regression` says."""
        return tripped_rules(Options(fail_on=["regression"]).rules, self.result)

    def policy(self, **given):
        return Policy(self.options, self.context.needed, fixable=self.context.fixable, outcome=self.outcome, **given)


def confirmed(size, draw):
    """The cohort when `--confirm` asks for no more, and the passes that it took. `draw(n, side)` gives a letter."""
    lines = [{"recording": draw(n, "recording"), "candidate": "", "baseline": ""} for n in range(size)]
    while True:
        cohort = Cohort(*("{recording} {candidate}/{baseline}".format(**each) for each in lines), confirm=True)
        orders = plan(cohort.states, cohort.policy()).replays
        if not orders:
            return cohort, sum(len(each["candidate"] + each["baseline"]) for each in lines) / size
        for order in orders:
            lines[int(order.session)][order.side] += draw(int(order.session), order.side)

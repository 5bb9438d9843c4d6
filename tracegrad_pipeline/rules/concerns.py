"""What a reader must know beside a verdict, in the words that reports, receipts and `check` share."""

from tracegrad_pipeline.model.verdict import CohortDrop, VerificationResult
from tracegrad_pipeline.text import counted


def basis(compared: int, total: int, not_reached: int) -> str:
    """How many sessions the verdict rests on."""
    return f"{compared:,} of {counted(total, 'session')} compared" + f", {not_reached:,} not reached" * bool(
        not_reached
    )


def drop_counts(drop: CohortDrop) -> str:
    first = f"of {drop.first.sessions:,} sessions, {drop.first.fell:,} fell or crashed and {drop.first.rose:,} rose"
    if drop.status == "unconfirmed":
        return f"{first}, and no whole fresh pass of the baseline speaks against that"
    return f"{first}; against a fresh pass of the baseline, {drop.fresh.fell:,} and {drop.fresh.rose:,}"


def concerns(result: VerificationResult) -> list[str]:
    """What speaks against the change, and is not in the count of regressions."""
    found = [f"the cohort got worse: {drop_counts(drop)}"] if (drop := result.cohort_got_worse) else []
    if unseen := len(result.confirmed_unseen_sessions):
        found.append(f"behaviour changed unseen: {counted(unseen, 'session')} can be compared only under the baseline")
    if crashed := len(result.crashed_sessions):
        found.append(f"{counted(crashed, 'session')} crashed under the candidate")
    if redrawn := len({each.session_id for each in result.earlier_failures} - set(result.crashed_sessions)):
        found.append(f"{counted(redrawn, 'session')} had to be replayed again after an outage")
    return found

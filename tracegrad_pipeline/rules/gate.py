"""Has this exact text been verified? `apply`, `check` and the asset check all ask this one function."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from tracegrad_pipeline.model.decision import Entry, Receipt
from tracegrad_pipeline.model.finding import Finding, finding
from tracegrad_pipeline.model.run import Run
from tracegrad_pipeline.model.verdict import VerificationResult, VerificationSummary
from tracegrad_pipeline.rules.concerns import basis, concerns
from tracegrad_pipeline.shared.hashing import digest
from tracegrad_pipeline.text import with_assisted

Summary = TypeVar("Summary", bound=VerificationSummary)


@dataclass(frozen=True)
class History:
    """All that is known of one text."""

    verifications: Sequence[VerificationSummary]
    """Oldest attempt first."""
    ledger: Sequence[Entry] = ()
    rejected_in: str | None = None
    """The run in which it was rejected, unless that has been taken back."""
    receipt: Receipt | None = None


def question(baseline_hash: str, grading: str) -> str:
    return digest([baseline_hash, grading], 16)


def _question_of(verification: VerificationSummary) -> str:
    return question(verification.result.baseline_prompt_hash, verification.target.grading)


def own_verification(run: Run, verifications: Sequence[Summary]) -> Summary | None:
    """The newest attempt against this run's baseline, cohort version and evaluators."""
    asked = run.target and question(run.baseline_hash, run.target.grading)
    for each in (each for each in reversed(verifications) if _question_of(each) == asked):
        measures = each.result.measures
        return each if not measures or run.accepts_reading(each.run_id, measures[0].name) else None
    return None


def _loose_end(history: History, asked: str | None) -> Finding | None:
    """Replays that nobody has read may have reached a tool, and a verification that is gone may have failed."""
    stored = {each.id for each in history.verifications}
    for entry in {entry.question: entry for entry in history.ledger}.values():
        if entry is history.ledger[-1] or entry.question == asked or entry.event == "reached_a_tool":
            if entry.event != "verified":
                return finding("gate_unread", run=entry.run_id)
            if entry.verification_id not in stored:
                return finding("gate_lost", run=entry.run_id)
    return None


def _failed(verification: VerificationSummary) -> Finding:
    reason = verification.result.reason or ""
    return finding("gate_failed", run=verification.run_id, cohort=verification.target.cohort.label, quote=reason)


def _live_tool(history: History, opener: VerificationSummary | Receipt) -> Finding | None:
    """A live tool outweighs every pass of its own attempt, and of any that had begun by then."""
    passes = [each.attempted_at for each in history.verifications if each.opens_gate]
    for each in history.verifications:
        if moment := each.reached_a_tool_at:
            fixed = any(began and began > moment for began in (*passes, opener.attempted_at))
            if each.attempted_at == opener.attempted_at or not fixed:
                return finding("gate_live_tool", run=each.run_id)
    return None


def gate(history: History, run: Run | None = None) -> VerificationSummary | Receipt | Finding:
    """What opens the gate, or why it is shut. With a run, only a verification of that run's question opens it."""
    opener = _opener(history, run)
    return opener if isinstance(opener, Finding) else _live_tool(history, opener) or opener


def _opener(history: History, run: Run | None) -> VerificationSummary | Receipt | Finding:
    if history.rejected_in:
        return finding("gate_rejected", run=history.rejected_in)
    asked = question(run.baseline_hash, run.target.grading) if run and run.target else None
    if loose_end := _loose_end(history, asked):
        return loose_end
    verifications, receipt = history.verifications, history.receipt
    if run:
        own = own_verification(run, verifications)
        if own is None:
            return finding("gate_unverified" if run.target else "gate_no_cohort", run=run.id)
        later = [each for each in verifications if each.attempted_at > own.attempted_at][-1:]
        return next((_failed(each) for each in (own, *later) if not each.opens_gate), own)
    vouches = receipt is not None and not receipt.forced and receipt.status in ("completed", "partial")
    if not verifications:
        return receipt if receipt and vouches else finding("gate_forced" if receipt else "gate_unknown")
    # One attempt may have been scored in several ways, and then one pass is enough.
    newest = [each for each in verifications if each.attempted_at == verifications[-1].attempted_at]
    passed = [each for each in newest if each.opens_gate]
    if receipt and vouches and (passed or (receipt.attempted_at or receipt.applied_at) > newest[0].attempted_at):
        return receipt
    return passed[-1] if passed else _failed(newest[-1])


def summary(found: VerificationResult | Receipt) -> str:
    """What a reader must know beside the word "verified"."""
    counts, assisted = found.counts or {}, found.assisted_counts or {}
    total, helped = sum(counts.values()), sum(assisted.values())
    compared = total - counts["diverged"] - counts["failed"]
    moves = [with_assisted(counts[name], name, assisted.get(name, 0)) for name in ("improved", "regressed")]
    moves += [f"{counts['diverged']} of {total} diverged"] if counts["diverged"] else []
    moves += [f"{counts['failed']} of {total} replays failed"] if counts["failed"] else []
    parts = [", ".join(moves), *[f"{compared - helped} exact, {helped} assisted by tool rules"] * bool(helped)]
    parts += [basis(compared, total, found.unreached_count)]
    parts += found.concerns if isinstance(found, Receipt) else concerns(found)
    return f"{found.status}: {'; '.join(parts)}"

"""One test case a session: a regression fails, a divergence is skipped, a failed replay is an error."""

from xml.etree import ElementTree

from tracegrad_pipeline.reports.model import Report
from tracegrad_pipeline.rules.fail_on import harm_beside_the_lists
from tracegrad_pipeline.text import printable

_TOTALS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def render(report: Report) -> str:
    suites = ElementTree.Element("testsuites")
    cohort = printable(report.verification.target.cohort.label)
    suite = ElementTree.SubElement(suites, "testsuite", name=f"tracegrad {cohort}")

    def case(name: str, problem: str | None, message: str, lines: list[str]) -> None:
        element = ElementTree.SubElement(suite, "testcase", classname=cohort, name=name)
        if problem:
            ElementTree.SubElement(element, problem, message=printable(message)).text = printable("\n".join(lines))

    # Without this case, a run in which everything diverged would read as green.
    reason, noise = report.reason, report.result.noise
    summary = [
        *report.concerns,
        report.held,
        f"Verdict: {report.verdict}",
        *(f"{step}: {count}" for step, count in report.behaviour),
    ]
    summary.append(", ".join(f"{count} {name}{report.assisted(name)}" for name, count in report.counts.items()))
    case("verification is conclusive", "failure" if reason else None, reason or "", [report.url or ""])
    ElementTree.SubElement(suite[0], "system-out").text = printable("\n".join(filter(None, summary)))
    if report.result.cohort_got_worse:
        case("the cohort is no worse", "failure", report.concerns[0], [])
    harmed = harm_beside_the_lists(report.result)
    excused = set(noise.flaky_sessions if noise and noise.confirmed else ())
    for row in report.rows:
        # As for --fail-on regression: what a confirmation has shown to be noise is no failure.
        worse = len(report.regressions(row)) > (row.outcome == "regressed" and row.session_id in excused)
        worse |= row.session_id in harmed
        problem = (
            "failure" if worse else {"diverged": "skipped", "failed": "error", "regressed": "skipped"}.get(row.outcome)
        )
        lines = [report.link(row.session_id), *report.assisted_calls.get(row.session_id, [])]
        if problem == "failure" and (excerpt := report.excerpts.get(row.session_id)):
            lines += [
                f"Input: {excerpt.question}",
                f"Baseline: {excerpt.baseline_answer}",
                f"Candidate: {excerpt.candidate_answer}",
            ]
        case(f"session #{row.number}", problem, report.describe(row), lines)
        if not problem and (row.steadiness or row.rule_helped):
            ElementTree.SubElement(suite[-1], "system-out").text = printable(report.describe(row))
    suite.set("tests", str(len(suite)))
    for attribute, tag in _TOTALS.items():
        suite.set(attribute, str(len(suite.findall(f"testcase/{tag}"))))
    ElementTree.indent(suites)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(suites, encoding="unicode") + "\n"

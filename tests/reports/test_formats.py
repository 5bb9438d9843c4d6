import csv
import io
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import expect

from testkit.records import context, evaluation, evidence, run, store_verification, tool_call, trace
from testkit.turns import BASELINE, CANDIDATE
from tracegrad_pipeline.model.options import parse_rule
from tracegrad_pipeline.model.trial import Replay
from tracegrad_pipeline.model.verdict import Score, ScorePair
from tracegrad_pipeline.reports.phrases import movement, summary
from tracegrad_pipeline.rules.fail_on import tripped_rules
from tracegrad_pipeline.verify.comparison import conclude, publish

HOSTILE = "1<2 </td></script><img src=x onerror=alert(1)> \x01 \ufffe \x1b[31m [bold]x[/] ` ![a](http://x) @team"
SPELLED = r"1<2 </td></script><img src=x onerror=alert(1)> \x01 \ufffe \x1b[31m [bold]x[/]"


@pytest.fixture
def hostile(store):
    scores = [(1, 0.8), (1, 0), (0, 1), (1, 1), (1, HOSTILE)]
    return store_verification(
        store, run(candidate="```\n" + HOSTILE), scores, lambda n, side: f"{HOSTILE} {side} words"
    )


@pytest.fixture
def large(store):
    scores = [(1, 0), (0, 1), (1, "a long error " * 50), (1, 1), (0.9, 0.7)] * 1000
    return store_verification(store, run(candidate="a line\n" * 50_000), scores, lambda n, side: f"{side} {n} " * 100)


def test_recorded_text_stays_text_in_the_terminal(project, hostile):
    shown = project("report").out
    assert SPELLED in shown
    assert "\x1b" not in shown + project("report", "--format", "json").out


def test_recorded_text_stays_text_in_markdown(project, hostile):
    rendered = MarkdownIt("gfm-like", {"linkify": False}).render(project("report", "--format", "markdown").out)
    assert "<img" not in rendered
    assert rendered.count("1&lt;2 &lt;/td&gt;") == 1


def test_junit_parses_and_counts(project, hostile):
    suite = ElementTree.fromstring(project("report", "--format", "junit").out).find("testsuite")
    assert [suite.get(name) for name in ("tests", "failures", "errors", "skipped")] == ["6", "2", "1", "0"]
    assert f"Candidate: {SPELLED}" in suite.find("testcase/failure").text


def test_an_inconclusive_verification_fails_in_junit(project, store):
    store_verification(store, run(), [(1, "crash")])
    first = ElementTree.fromstring(project("report", "--format", "junit").out).find("testsuite/testcase/failure")
    assert "Only 0 of 1" in first.get("message")


@pytest.mark.parametrize("answer", ["=1+1", "+1", "-1+1", "@SUM(A1)", "\t=1", " \n=1"])
def test_no_csv_cell_becomes_a_formula(project, store, answer):
    store_verification(store, run(), [(-2.5, 1)], lambda n, side: answer)
    project("report", "--format", "csv", "--output", "out/sessions.csv")
    (row,) = csv.DictReader(io.StringIO((project.root / "out/sessions.csv").read_text()))
    assert (row["candidate_answer"], row["baseline_score"], row["outcome"]) == ("'" + answer, "-2.5", "improved")


def test_short_formats_stay_short_at_5000_sessions(project, large):
    text, markdown = project("report").out, project("report", "--format", "markdown").out
    assert len(text.splitlines()) < 55
    assert "Regressions (5 of 2000)" in text
    assert "--format html" in text
    assert len(markdown) < 65_536
    assert "and 1,985 more" in markdown


def show(project, page):
    problems, requests = [], []
    page.on("pageerror", problems.append)
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda request: requests.append(request.url))
    project("report", "--format", "html", "--output", "report.html")
    page.goto((project.root / "report.html").as_uri())
    return problems, requests


def test_the_html_report_in_a_browser(project, hostile, page):
    problems, requests = show(project, page)
    sessions = page.locator("tr.session button")
    expect(sessions).to_have_text(["#2", "#1", "#5", "#3", "#4"])
    worst = page.locator("tr.detail").first
    expect(worst).to_contain_text(SPELLED)
    expect(worst).to_contain_text("Evaluator: because 2")
    assert (worst.locator("del").inner_text().strip(), worst.locator("ins").inner_text().strip()) == ("old", "new")
    links = [
        link.get_attribute("href").removeprefix("http://127.0.0.1:8000/sessions/")
        for link in worst.get_by_role("link").all()
    ]
    assert links == ["b2", "r2", "compare?left=b2&right=r2"]
    expect(page.locator("svg circle")).to_have_count(4)

    page.get_by_role("button", name="Session", exact=True).press("Enter")
    expect(sessions).to_have_text(["#1", "#2", "#3", "#4", "#5"])
    page.get_by_label("Show").select_option("improved")
    expect(sessions).to_have_text(["#3"])

    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light
    assert (problems, len(requests), page.locator("img").count()) == ([], 1, 0)


@pytest.fixture
def varied(store):
    """Session 1 held, 2 is noise, 3 missed a tool, and 4 crashed."""
    refund, escalate = tool_call(name="issue_refund"), tool_call(None, "missed", "escalate", error="No history")
    served = tool_call(outcome="served", name="issue_refund")
    baselines = [
        trace(f"b{n}", BASELINE, n, tool_calls=[refund], question=f"question {n}", answer="yes") for n in range(1, 6)
    ]

    def replay(n, name, prompt=CANDIDATE, calls=(served,), error=None):
        result = trace(f"{name}{n}", prompt, tool_calls=list(calls), answer=f"answer {name}", error=error)
        return Replay(
            id=f"{name}{n}", baseline_id=f"b{n}", status="completed", result_id=result.session_id, result=result
        )

    replays = [replay(n, name) for n in (1, 2, 5) for name in ("first", "second")]
    replays += [replay(3, "first", calls=[escalate]), replay(4, "first", error="the pool is exhausted")]
    scores = [evaluation(f"b{n}", 1.0, explanation=f"baseline reason {n}") for n in range(1, 6)]
    scores += [
        evaluation(each.result_id, float(each.result_id not in ("first1", "second1", "first2"))) for each in replays
    ]
    asked = context(run(), baselines)
    store.save_run(asked.proposal.run)
    publish(store, asked.proposal, conclude(asked, evidence(asked, replays, scores, repeat=2)))


def test_the_view_is_in_the_address_and_every_session_opens_to_something(project, varied, page):
    problems, _ = show(project, page)
    sessions, menu = page.locator("tr.session button"), page.get_by_label("Show")
    for name, numbers in (("held", ["#1"]), ("noise", ["#2"]), ("issue_refund → escalate", ["#3"])):
        menu.select_option(name)
        expect(sessions).to_have_text(numbers)
    sessions.click()
    expect(page.locator("ol.path")).to_have_text(["issue_refund(order=1)", "escalate(order=1) (no recorded result)"])
    expect(page.locator("tr.detail")).to_contain_text("was never recorded in this session")
    shared = page.url
    page.goto("about:blank")
    page.go_back()
    expect(sessions).to_have_text(["#3"])
    assert (page.url, menu.input_value(), page.locator("tr.detail").count()) == (shared, "issue_refund → escalate", 1)

    menu.select_option("")
    page.get_by_label("Search").fill("baseline reason 4")
    sessions.click()
    expect(page.locator("tr.detail")).to_contain_text("the pool is exhausted")
    page.get_by_label("Search").fill("question 1")
    expect(page.locator("tr.detail")).to_contain_text("answer second")
    assert page.locator("tr.detail a[href$='/sessions/second1']").count() == 1
    assert "[tools.escalate]" in page.content()
    assert problems == []


def test_on_a_phone_nothing_is_off_screen(project, varied, page):
    page.set_viewport_size({"width": 390, "height": 800})
    show(project, page)
    edges = page.locator("#sessions td, #sessions .answer, .card").evaluate_all(
        "all => all.map(each => each.getBoundingClientRect().right)"
    )
    assert (max(edges) <= 390, page.evaluate("document.documentElement.scrollWidth")) == (True, 390)


def test_paired_figures_come_first_and_scores_of_any_size_print(project, store):
    store_verification(store, run(), [(1.7e308, 1.7e308), (1.7e308, -1.7e308), (0, "crash")])
    for format_ in ("text", "markdown", "html"):
        shown = project("report", "--format", format_).out
        assert shown.index("Paired: 2 comparable sessions") < shown.index("1.700e+308") < shown.index("All scored")
    assert "1.700e+308" in project("trends").out


def test_a_drop_under_one_label_shows_its_scores_and_a_measure_that_scored_few_is_unproven():
    before, after = (Score(score=score, value="ok") for score in (0.9, 0.6))
    assert movement(ScorePair(baseline=before, candidate=after, change="regressed")) == "ok 0.90 → ok 0.60"
    baselines = [trace(f"b{n}", BASELINE, n) for n in range(4)]
    replays = [
        Replay(baseline_id=f"b{n}", status="completed", result_id=f"r{n}", result=trace(f"r{n}", CANDIDATE))
        for n in range(4)
    ]
    scores = [evaluation(f"{side}{n}", 1.0) for side in "br" for n in range(4)]
    scores += [evaluation(session, 1.0, "safety", passed=True) for session in ("b0", "b1", "b2", "b3", "r0")]
    asked = context(run(), baselines, evaluation="quality")
    result = conclude(asked, evidence(asked, replays, scores)).verification.result
    assert "covers 1 of the 4 paired sessions" in tripped_rules([parse_rule("safety:pass-rate-drop>5%")], result)[0]
    assert summary(result.measures[1]).endswith("pass rate 100.0% → 100.0% over 1")


def test_the_comment_leaves_out_a_baseline_that_came_from_a_recording(project, store):
    recorded = "You are talking to Ada Lovelace.\n" + BASELINE
    store_verification(store, run(baseline=recorded, candidate_file="prompt.md", recorded_prompt="h"), [(1, 1)])
    shown = project("report", "--format", "markdown").out
    assert ("Ada" in shown, "+- Always cite the order." in shown) == (False, True)


def test_the_html_report_draws_one_page_of_5000_sessions(project, large, page):
    problems, _ = show(project, page)
    expect(page.locator("tr.session")).to_have_count(100)
    page.get_by_label("Search").fill("question 4999")
    expect(page.locator("tr.session button")).to_have_text(["#4999"])
    assert problems == []


def test_trends_ranks_candidates_and_names_repeat_offenders(project, store):
    store_verification(store, run("run-0001", candidate="one"), [(1, 0), (1, 0), (0, 0)])
    store_verification(store, run("run-0002", candidate="two"), [(1, 0), (1, 1), (0, 1)])
    store_verification(store, run("run-0003", candidate="three"), [(1, "x"), (1, 0), (0, "x")])
    store.save_run(run("run-0004", candidate=BASELINE + "four"))
    project("reject", "--run", "run-0001")
    project.candidate.write_text("two")
    project("apply", "--run", "run-0002", "--yes")
    project("revert")
    trends = project("trends", "--json").json
    assert [each["decision"] for each in trends["runs"]] == ["rejected", "reverted", None, None]
    assert trends["rankings"] == [["run-0002", "run-0001"]]
    assert [(each["number"], each["runs"]) for each in trends["repeat_offenders"]] == [(1, ["run-0001", "run-0002"])]
    assert " 1. run-0002  +1 −1 of 3 paired" in project("trends").out

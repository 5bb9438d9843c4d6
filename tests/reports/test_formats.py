import csv
import io
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import expect

from testkit.records import run, store_verification
from testkit.turns import BASELINE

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

"""The HTML report in Chromium."""

from benchmarks.commands import stocked_project
from benchmarks.measuring import seconds, show
from testkit.browser import open_page


def _measure(page, project, sessions):
    project("report", "--format", "html", "--output", "report.html")
    file = project.root / "report.html"
    times = {
        "open": seconds(lambda: page.goto(file.as_uri())),
        "sort": seconds(page.get_by_role("button", name="Session", exact=True).click),
        "search": seconds(lambda: page.get_by_label("Search").fill("question 19")),
    }
    shown = ", ".join(f"{name} {taken:.2f} s" for name, taken in times.items())
    show(f"{sessions} sessions, {file.stat().st_size / 1e6:.1f} MB", shown)


def measure(bench):
    projects = {sessions: stocked_project(bench.folder / str(sessions), 1, sessions) for sessions in (20, 5000)}
    with open_page() as page:
        for sessions, project in projects.items():
            _measure(page, project, sessions)

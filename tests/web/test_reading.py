"""The list of batches and a finished batch's page, in a browser."""

import shutil
from pathlib import Path

from playwright.sync_api import expect

from testkit.turns import Turn
from tests.web.serving import UNWELL, fits_a_phone, press, serving

LONG = "<i>word</i> " * 1000 + "THE END"
FIRST_RELEASE = Path(__file__).parents[1] / "store/stores/1/store/batches/batch-0001"


def test_batches_can_be_told_apart_and_read_whole_whatever_else_is_broken(project, scene, proxy, page):
    scene.prepare(1, lambda case: Turn(LONG, cost=0.04, recorded_seconds=2) if case.replay else Turn())
    scene.mark(scene.sessions)
    scene.allow(project)
    batches = project.store / "batches"
    shutil.copytree(FIRST_RELEASE, batches / "batch-0001")
    (batches / "batch-0002").mkdir()
    (batches / "batch-0002/batch.json").write_text('{"format_version": 2, "id"')
    for tone in ("brief", "kind"):
        (project.root / "new.j2").write_text(f"You are a support agent.\nBe {tone}.")
        project("shadow", "start", scene.agent, "--template", "new.j2")

    def row(batch_id):
        return page.get_by_role("row", name=batch_id)

    with serving(project) as site:
        page.goto(site.url("/ui/replays/batch-0004"))
        answer = page.locator(".answer").last
        assert len(answer.inner_text()) < 1000
        answer.get_by_text("Show the whole answer").click()
        expect(answer.locator("details .text")).to_have_text(LONG)
        press(page, "Partial")
        expect(page.locator("#candidate-accuracy")).to_have_text("50.0%")
        expect(answer.get_by_text("THE END")).to_be_visible()
        assert fits_a_phone(page)

        for path in ("/ui", "/ui/replays"):
            assert page.goto(site.url(path)).status == 200
            for shown in ("Be kind.", "50.0%", "was 100.0%", "$0.0400", "was $0.0100", "2.0 s", "was 0.10 s"):
                expect(row("batch-0004")).to_contain_text(shown)
            expect(row("batch-0003")).to_contain_text("Be brief.")
            expect(row("batch-0002")).to_contain_text("is damaged")
            expect(row("batch-0001")).to_contain_text("0 of 2 graded")
            assert fits_a_phone(page)
        assert "vectorstep_replay_batches_total 4.0" in site.get("/metrics").text
        for path, cause in [("/ui/replays/batch-0002", "is damaged"), ("/ui/nowhere", "nothing at this address")]:
            page.goto(site.url(path))
            expect(page.get_by_role("alert")).to_contain_text(cause)

        proxy.before = lambda request: UNWELL
        page.goto(site.url("/ui"))
        expect(row("batch-0004")).to_contain_text("unknown")
        page.get_by_role("link", name="batch-0004").click()
        expect(page.locator("#candidate-accuracy")).to_have_text("–")
        proxy.before = lambda request: None
        expect(page.locator("#candidate-accuracy")).to_have_text("50.0%")

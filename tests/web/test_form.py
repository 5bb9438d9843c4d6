"""The form and the guidance before it, in a browser."""

from playwright.sync_api import expect

from testkit.turns import Turn
from tests.web.serving import UNWELL, fits_a_phone, press, serving
from tracegrad_agent.context import attach_context

MISSPELT = "\n</textarea><b>Refund</b> within {{ vars.refund_dyas }} days."


def test_a_new_user_is_told_what_is_missing_before_starting(project, scene, page):
    old = scene.record(2, lambda case: Turn(model="old"))
    with serving(project) as site:
        page.goto(site.url("/"))
        expect(page.locator(".caution")).to_contain_text(f"There is no {project.root / 'tracegrad.toml'}")
        assert fits_a_phone(page)
        page.get_by_role("link", name=scene.agent).click()
        project.settings(page.locator("pre").inner_text())

        page.get_by_role("link", name="Steps").click()
        expect(page.locator(".note")).to_contain_text("None of the latest sessions")
        press(page, "Queue sessions for marking")
        queue_id = page.get_by_role("link", name="Mark them in Kitaru").get_attribute("href").split("/")[-2]
        scene.kitaru.mark_in_queue(queue_id, old[0], "correct")
        scene.record(1, lambda case: Turn(model="new"))

        page.get_by_role("link", name="replay them").click()
        expect(page.locator(".note").first).to_contain_text("The labels are in an older one: old,")
        expect(page.locator(".note").last).to_contain_text("No worker is there")
        expect(page.get_by_label("Bucket").locator("option:checked")).to_contain_text("old,")
        page.get_by_label("Bucket").select_option(index=0)
        press(page, "Start the batch")
        expect(page.get_by_role("alert")).to_have_text("That bucket has no labelled session to replay.")
    assert not (project.store / "batches").exists()


def test_the_form_comes_back_with_what_was_typed_and_asks_before_a_doubtful_start(project, scene, proxy, page):
    worker = scene.prepare(2)
    scene.mark(scene.sessions)
    for session in scene.sessions:
        attach_context(session, vars={"refund_days": 30})
    scene.allow(project)
    alert, template = page.get_by_role("alert"), page.get_by_role("textbox", name="Template")

    def typed():
        return page.evaluate("Object.fromEntries(new FormData(document.querySelector('form[action$=new]')))")

    with serving(project) as site:
        form = site.url(f"/ui/replays/new?step={scene.agent}")
        page.goto(form)
        expect(page.locator("#variables")).to_contain_text("vars.refund_days")
        press(page, "Start the batch")
        expect(alert).to_contain_text("changes neither the model, the agent nor the prompt")

        page.get_by_label("Bucket").select_option(index=1)
        page.get_by_label("Model").fill("other")
        template.fill(MISSPELT)
        before = typed()
        press(page, "Start the batch")
        expect(alert).to_contain_text("Did you mean 'vars.refund_days'?")
        expect(alert).to_contain_text("name today's template: in the field “Today's version”, or as")
        expect(page.get_by_role("textbox", name="Today's version")).to_be_visible()
        expect(page.locator("#preview pre")).to_have_text("</textarea><b>Refund</b> within refund_dyas days.")
        expect(page.locator("#preview mark")).to_have_text("refund_dyas")
        assert (typed(), fits_a_phone(page)) == (before, True)

        page.get_by_role("combobox", name="Agent").fill(f"{scene.agent}@")
        press(page, "Start the batch")
        expect(alert).to_contain_text(f"'{scene.agent}@' names no version. Write '{scene.agent}' for the latest")
        page.get_by_role("combobox", name="Agent").fill("")

        for settings, answer, cause in [
            ('[replay]\nsafe_agents = ["kitaru:another"]', None, "Not in replay.safe_agents"),
            ("[replay", None, "not valid TOML"),
            (f'[replay]\nsafe_agents = ["kitaru:{scene.agent}"]', UNWELL, "is unwell"),
        ]:
            project.settings(settings)
            proxy.before = lambda request, answer=answer: answer
            press(page, "Start the batch")
            expect(alert).to_contain_text(cause)
            assert typed() == before
        proxy.before = lambda request: None

        template.fill("Refund within {{ vars.refund_days }} days.")
        page.get_by_label("Model").press("Enter")
        expect(page.locator("#preview pre")).to_have_text("Refund within 30 days.")
        assert (scene.replays(), (project.store / "batches").exists()) == ([], False)

        page.goto(form)
        press(page, "Start the batch")
        press(page, "Start anyway")
        expect(page.get_by_role("link", name="marking queue in Kitaru")).to_be_visible()
        page.goto(form)
        press(page, "Start the batch")
        expect(alert).to_contain_text("batch-0001 has already tried this candidate on 2 of these 2 samples")
    assert worker.agent_runs.total() == 2

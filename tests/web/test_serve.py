import pytest
from playwright.sync_api import expect

from testkit.turns import Turn
from tests.web.serving import serving

TOKEN = "a-token-of-sixteen-or-more"


@pytest.fixture
def step(project, scene):
    def agent(case):
        answer = "<b>bold</b> \x1b" if case.replay else "recorded"
        return Turn({"answer": answer, "confidence": 0.1 if case.replay and case.n == 0 else 0.9})

    scene.prepare(3, agent)
    scene.mark(scene.sessions)
    check = '{type = "expression", expression = "output.confidence > 0.5"}'
    scene.allow(project, f'confidence = "/confidence"\nsummary = "/answer"\nchecks = [{check}]')
    return scene.agent


def test_the_api_and_its_metrics_across_a_restart(project, scene, step):
    url, body = (
        f"/steps/{step}/replay",
        {"bucket": "current", "candidate": {"model": "other"}, "mode": "rendered", "k": 20},
    )
    with serving(project) as api:
        for status, cause, path, change in [
            (403, "replay.safe_agents", "/steps/other/replay", {}),
            (403, "kitaru:writer", url, {"candidate": {"agent": "writer"}}),
            (404, "no version 9", url, {"candidate": {"agent": f"kitaru:{step}@9"}}),
            (422, "at most 100", url, {"k": 101}),
            (422, "takes no template", url, {"candidate": {"prompt_template": "x"}}),
            (422, "line 1", url, {"candidate": {"prompt_template": "{{"}, "mode": "rerender"}),
            (422, "matches no bucket", url, {"bucket": {"agent_version": 7}}),
            (422, "Did you mean 'model'", url, {"candidate": {"modle": "x"}}),
        ]:
            refused = api.post(path, json=body | change)
            assert (refused.status_code, cause in refused.json()["detail"]) == (status, True), refused.text
        assert api.get("/replays/batch-0001/report").status_code == 404
        assert scene.replays() == []

        assert api.post(url, json=body).json() == {"status": "completed", "run_id": "batch-0001"}
        report = api.get("/replays/batch-0001/report").json()
        assert (report["step_name"], report["k"], report["confidence_distribution"]) == (step, 20, [0.9, 0.9, 0.1])
        assert report == project("shadow", "report", "--json").json
        assert set(api.get("/openapi.json").json()["paths"]) == {
            "/steps/{step}/replay",
            "/replays/{run_id}/report",
            "/metrics",
        }
    project.settings("")
    with serving(project) as api:
        assert api.post(url, json={}).status_code == 403
        assert sorted(line for line in api.get("/metrics").text.splitlines() if not line.startswith("#")) == [
            "vectorstep_replay_batches_total 1.0",
            'vectorstep_replay_steps_total{grade="completed"} 2.0',
            'vectorstep_replay_steps_total{grade="deterministic_failed"} 1.0',
            'vectorstep_replay_steps_total{grade="execution_failed"} 0.0',
            'vectorstep_replay_steps_total{grade="unreplayable"} 0.0',
        ]


def test_only_the_operator_is_served(project, scene, step):
    assert "TRACEGRAD_SERVE_TOKEN" in project("serve", "--host", "0.0.0.0", code=1).err
    with serving(project) as api:
        for headers in (
            {"Origin": "http://127.0.0.1:1"},
            {"Origin": "null"},
            {"Sec-Fetch-Site": "same-site"},
            {"Host": "rebound.example"},
        ):
            assert api.post("/ui/replays/new", data={"step": step}, headers=headers).status_code == 403
    with serving(project, TRACEGRAD_SERVE_TOKEN=TOKEN) as api:
        assert api.post("/ui/replays/new", data={"step": step}).status_code == 401
        assert api.get("/metrics", headers={"Authorization": "Bearer wrong"}).status_code == 401
        assert api.get("/metrics", headers={"Authorization": f"Bearer {TOKEN}"}).status_code == 200
        assert api.get("/metrics", auth=("anyone", TOKEN)).status_code == 200
    assert scene.replays() == []


def test_from_the_form_to_marks_made_here_and_in_kitaru(project, scene, step, page):
    scene.kitaru.skip_onboarding_survey()
    with serving(project) as api:
        page.goto(str(api.base_url))
        expect(page.get_by_role("row", name="current")).to_contain_text("100.0%")
        page.get_by_role("link", name="Replay against candidate").click()
        page.get_by_label("Bucket").select_option(index=1)
        page.get_by_role("textbox", name="Template").fill("Answer\n{{ inputs }}")
        page.get_by_role("button", name="Start the batch").press("Enter")

        expect(page.get_by_role("heading", level=1)).to_contain_text("TESTING REPLAY")
        expect(page.get_by_role("link", name="marking queue in Kitaru")).to_be_visible()
        assert {each.override.system_prompt for each in scene.replays()} == {f"Answer\nquestion {n}" for n in range(3)}
        expect(page.locator("#graded")).to_have_text("1 of 3")
        expect(page.get_by_role("img")).to_be_visible()
        expect(page.locator(".sample").first).to_contain_text(r"<b>bold</b> \x1b")
        page.locator(".sample").nth(1).get_by_role("button", name="Partial").press("Enter")
        expect(page.locator("#candidate-accuracy")).to_have_text("25.0%")

        ours = page.url
        page.get_by_role("link", name="marking queue in Kitaru").click()
        with page.expect_response(lambda response: response.request.method == "PATCH" and "/sessions/" in response.url):
            page.get_by_role("button", name="Acceptable").click()
        page.goto(ours)
        expect(page.locator("#graded")).to_have_text("3 of 3")
        expect(page.locator("#candidate-accuracy")).to_have_text("50.0%")

"""Batches on a real server, with outcomes scripted by the in-process worker."""

import json
import signal
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from kitaru.api_models.v1.investigation import InvestigationListParams
from kitaru.api_models.v1.tag import TagCreateRequest, TagLinkCreateRequest

from testkit.proxy import DROP
from testkit.turns import BASELINE, Tool, Turn
from tracegrad_agent.context import attach_context
from tracegrad_pipeline.kitaru.filters import where
from tracegrad_pipeline.text import prompt_hash


def start(project, step, *arguments):
    return project("shadow", "start", step, *arguments, "--json").json


def by_number(report, *fields):
    return {row["number"]: tuple(row[field] for field in fields) for row in report["rows"]}


def queues(scene):
    found = scene.connection.all(
        scene.client.investigations.iter(InvestigationListParams(filter=where("agent_id", scene.agent_id)))
    )
    return [each for each in found if "REPLAY" in each.name]


@pytest.mark.parametrize("listed", [[], ["recorded"], ["candidate"]])
def test_both_agents_must_be_on_the_allowlist(project, proxy, listed):
    project.settings(f"[replay]\nsafe_agents = {json.dumps([f'kitaru:{name}' for name in listed])}")
    assert "replay.safe_agents" in project("shadow", "start", "recorded", "--agent", "candidate@2", code=1).err
    assert (proxy.requests, project.store.exists()) == ([], False)


def test_which_sessions_are_sampled_and_how_they_are_labelled(project, scene):
    def agent(case):
        return Turn("BAD" if case.n in (0, 1) else "GOOD", metadata={"run_id": "nightly"} if case.n in (1, 2) else {})

    scene.prepare(8, agent)
    sessions = scene.sessions
    scene.allow(
        project,
        """checks = [{type = "expression", expression = "'GOOD' in text"}, {type = "shell", command = "echo >>ran"}]""",
    )
    for session, mark in ((0, "correct"), (4, "incorrect"), (0, "partial"), (5, "correct"), (6, "correct")):
        project("shadow", "mark", sessions[session], mark)
    project("shadow", "mark", sessions[1], "correct", "--whole-run")
    attach_context(sessions[3], run_id=sessions[4])
    tag = scene.connection.call(scene.client.tags.create(TagCreateRequest(name="testing")))
    scene.connection.call(
        scene.client.tags.create_link(tag.id, TagLinkCreateRequest(resource_type="session", resource_id=sessions[5]))
    )

    report = start(project, scene.agent)
    assert by_number(report, "recorded_label", "recorded_label_source") == {
        7: (1.0, "human"),
        5: (0.0, "human"),
        4: (0.0, "run"),
        3: (1.0, "run"),
        2: (0.0, "deterministic"),
        1: (0.5, "human"),
    }
    assert (report["recorded_accuracy"], report["recorded_distribution"]) == (
        2.5 / 6,
        {"correct": 2, "partial": 1, "incorrect": 3},
    )
    assert [
        report[name] for name in ("candidate_graded_n", "candidate_accuracy_so_far", "recorded_accuracy_on_graded")
    ] == [2, 0, 0.25]
    assert "Candidates graded: 2 of 6; 4 awaiting a mark" in project("shadow", "report").out
    assert (project.root / "ran").read_text() == "\n" * 4
    assert {(each.tool_policy.default.type, each.override.system_prompt) for each in scene.replays()} == {
        ("passthrough", BASELINE)
    }

    failed_check, waiting = report["rows"][-1]["candidate_step_id"], report["rows"][0]["candidate_step_id"]
    assert waiting in project("shadow", "queue").out
    project("shadow", "mark", failed_check, "correct")
    project("shadow", "mark", waiting, "partial")
    project("shadow", "mark", sessions[6], "incorrect")
    later = project("shadow", "report", "--json").json
    assert (later["candidate_graded_n"], later["candidate_accuracy_so_far"], later["recorded_accuracy"]) == (
        3,
        0.5,
        2.5 / 6,
    )
    assert list(by_number(start(project, scene.agent, "-k", 2))) == [7, 5]
    assert sessions[7] in project("shadow", "queue", "--step", scene.agent).out


def test_a_selector_must_name_one_bucket(project, scene):
    scene.prepare(4, lambda case: Turn(model=["old", "old", "new", "newer"][case.n]))
    attach_context(scene.sessions[1], template="Hi {{ name }}")
    scene.mark(scene.sessions[:3])
    scene.allow(project)
    assert "No production session is labelled" in project("shadow", "start", scene.agent, code=1).err
    said = project("shadow", "start", scene.agent, "--bucket", "model=old", code=1).err
    assert ("2 buckets" in said, "model=new" in said) == (True, False)
    assert "model=newer" in project("shadow", "start", scene.agent, "--bucket", "model=none", code=1).err
    assert "Did you mean 'model'" in project("shadow", "start", scene.agent, "--bucket", "modle=old", code=1).err
    assert scene.replays() == []
    report = start(project, scene.agent, "--bucket", f"prompt_hash={prompt_hash('Hi {{ name }}')[:20]}")
    assert (list(by_number(report)), report["source_bucket"]["model"], report["source_bucket"]["agent_version"]) == (
        [2],
        "old",
        "1",
    )


def test_what_cannot_be_rebuilt_or_confirmed_stays_in_the_report(project, scene):
    turns = {
        2: Turn(earlier=["hi", "hello"]),
        3: Turn(prompt=BASELINE),
        4: Turn(model="scripted"),
        5: Turn(tools=[Tool("new")]),
    }
    scene.prepare(6, lambda case: turns.get(case.n, Turn()) if case.replay or case.n == 2 else Turn())
    scene.mark(scene.sessions)
    scene.allow(project)
    for session in [scene.sessions[0], *scene.sessions[2:]]:
        attach_context(session, vars={"folder": r"C:\users\new"}, steps={"triage": {"severity": 2}})
    (project.root / "new.j2").write_bytes(
        b'\xef\xbb\xbf{"a":1} {{ vars.folder }} {{ steps.triage.severity }} {{ inputs }}\r\n'
    )
    assert (
        "takes no template"
        in project("shadow", "start", scene.agent, "--mode", "rendered", "--template", "new.j2", code=1).err
    )

    report = start(project, scene.agent, "--template", "new.j2", "--model", "other", "--tools", "recorded")
    rows = by_number(report, "status", "reason")
    assert rows.pop(1) == ("completed", None)
    for number, (status, reason) in {
        2: ("unreplayable", "'vars' is undefined"),
        3: ("execution_failed", "was not used"),
        4: ("execution_failed", "the system prompt was not used"),
        5: ("execution_failed", "the candidate model other was not used"),
        6: ("execution_failed", "No history result for tool 'new'"),
    }.items():
        assert (rows[number][0], reason in rows[number][1]) == (status, True)
    assert (report["unreplayable_count"], report["candidate_total_n"], report["candidate_accuracy_so_far"]) == (
        1,
        5,
        None,
    )
    first = next(each for each in scene.replays() if str(each.baseline_session_id) == scene.sessions[0])
    assert first.override.system_prompt == '{"a":1} C:\\users\\new 2 question 0\n'
    assert (first.tool_policy.default.scope, first.tool_policy.default.on_miss, first.baseline_evaluation_mode) == (
        "baseline",
        "fail",
        "none",
    )


@pytest.fixture
def webhook():
    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            output = json.loads(self.rfile.read(int(self.headers["content-length"])))["output"]
            self.send_response(500 if output == "hook error" else 200)
            self.end_headers()
            self.wfile.write(json.dumps({"passed": output != "hook no"}).encode())

    with HTTPServer(("127.0.0.1", 0), Hook) as hook:
        threading.Thread(target=hook.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{hook.server_port}/secret-token"
        hook.shutdown()


def test_each_kind_of_check_sees_the_candidates_output(project, scene, webhook):
    expected = {
        "$(touch injected); `touch injected`": None,
        "x": "schema: 'x' is too short",
        "shell no": "exited with 3",
        "shell slow": "timed out",
        "hook no": "did not pass it",
        "hook error": "answered 500",
        "judge no": f"evaluator {scene.evaluator}@1 did not pass it",
        "judge crash": "the evaluator crashed",
    }
    outputs = list(expected)

    def score(evaluator, output, params):
        return None if output == "judge crash" else [{"name": "quality", "score": 1.0, "passed": output != "judge no"}]

    scene.prepare(len(outputs), lambda case: Turn(outputs[case.n] if case.replay else "recorded"), score=score)
    scene.mark(scene.sessions)
    (project.root / "schema.json").write_text('{"minLength": 2}')
    shell = 'case "$(cat)" in "shell no") exit 3;; "shell slow") sleep 60;; esac'
    checks = [
        '{type = "schema", schema = "schema.json"}',
        f"{{type = 'shell', command = '{shell}', timeout_seconds = 2}}",
        f'{{type = "webhook", url = "{webhook}"}}',
        f'{{type = "evaluator", evaluator = "{scene.evaluator}"}}',
    ]
    scene.allow(project, f"checks = [{', '.join(checks)}]")
    for row in start(project, scene.agent)["rows"]:
        reason = expected[row["candidate_summary"]]
        assert (row["deterministic_passed"], row["candidate_label"]) == ((False, 0) if reason else (True, None))
        assert (reason or "") in (row["reason"] or "")
    assert not (project.root / "injected").exists()
    assert "secret-token" not in (project.store / "batches/batch-0001/batch.json").read_text()


def test_three_in_flight_and_requests_that_do_not_grow(project, scene, proxy):
    scene.record(210, lambda case: Turn(), in_order=False)
    scene.mark(scene.record(9))
    worker = scene.worker(lambda case: Turn(takes=0.7))
    scene.allow(project)
    report = start(project, scene.agent, "-k", 9)
    assert worker.most_running == 3
    assert sum(request.startswith("GET /api/v1/sessions?") for request in proxy.requests) == 1
    for row in report["rows"]:
        project("shadow", "mark", row["candidate_step_id"], "correct")
    proxy.requests.clear()
    assert project("shadow", "report", "--json").json["candidate_graded_n"] == 9
    assert len(proxy.requests) == 2


def test_a_killed_batch_resumes_with_no_sample_twice_and_keeps_its_marks(project, scene, proxy):
    worker = scene.prepare(5)
    scene.mark(scene.sessions)
    scene.allow(project)
    proxy.without_headers.add("idempotency-key")
    for fatal in ("POST /api/v1/replays", "POST /api/v1/replays", "POST /api/v1/investigations"):
        child = project.spawn("shadow", "start", scene.agent)
        proxy.after = lambda request, child=child, fatal=fatal: (child.kill() or DROP) if request == fatal else None
        project.finish(child, code=-signal.SIGKILL)
    proxy.after = lambda request: None
    project("shadow", "mark", scene.replays()[0].result_session_id, "partial")
    report = start(project, scene.agent)
    assert (report["run_id"], report["status"], report["candidate_accuracy_so_far"]) == ("batch-0001", "completed", 0.5)
    assert (len(scene.replays()), worker.agent_runs.total(), [each.total_sessions for each in queues(scene)]) == (
        5,
        5,
        [5],
    )

"""Changing a mark on a real server, behind a proxy that breaks requests."""

import pytest

UNWELL = (503, "application/json", b'{"detail": "restarting"}')


@pytest.fixture
def answer(project, scene):
    scene.prepare(1)
    scene.mark(scene.sessions)
    scene.allow(project)
    return project("shadow", "start", scene.agent, "--json").json["rows"][0]["candidate_step_id"]


def accuracy(project):
    return project("shadow", "report", "--json").json["candidate_accuracy_so_far"]


@pytest.mark.parametrize(("writes_that_succeed", "code", "expected"), [(0, 1, 1.0), (1, 0, 0.5)])
def test_a_change_of_mark_is_all_or_nothing(project, proxy, answer, writes_that_succeed, code, expected):
    project("shadow", "mark", answer, "correct")
    proxy.requests.clear()

    def failing(request):
        writes = sum(not each.startswith("GET") for each in proxy.requests)
        return UNWELL if writes > writes_that_succeed else None

    proxy.before = failing
    project("shadow", "mark", answer, "partial", code=code)
    proxy.before = lambda request: None
    assert accuracy(project) == expected


def test_a_mark_made_again_outranks_one_made_elsewhere_in_between(project, scene):
    (session,) = scene.record(1)
    older_queue = scene.kitaru.open_production_queue(scene.agent_id, [session])
    scene.mark([session], "incorrect")
    scene.kitaru.mark_in_queue(older_queue, session, "partial")
    assert scene.kitaru.production_marks().sessions[session] == "partial"
    project("shadow", "mark", session, "incorrect")
    assert scene.kitaru.production_marks().sessions[session] == "incorrect"
    made = len(scene.connection.all(scene.client.investigations.iter()))
    project("shadow", "mark", session, "incorrect")
    assert len(scene.connection.all(scene.client.investigations.iter())) == made

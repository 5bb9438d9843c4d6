import json
import shutil
import subprocess
import sys

import pytest

from testkit.records import TARGET, run, store_verification
from testkit.turns import BASELINE, CANDIDATE
from tracegrad_pipeline.records import FORMAT_VERSION
from tracegrad_pipeline.store.decisions import load_decisions

FINE, FAILED = [(0, 1), (1, 0)], [(1, "crash"), (1, "crash")]


@pytest.fixture
def verified(store):
    return store_verification(store, run(), FINE)


def receipt(project):
    return json.loads((project.root / "prompt.md.receipt.json").read_text())


def test_a_verified_text_is_written_although_it_has_a_regression(project, verified):
    shown = project("apply", stdin="y\n").out
    assert "+- Always cite the order." in shown
    assert "Verdict: REVIEW" in shown
    assert project.prompt.read_text() == CANDIDATE
    assert receipt(project)["verification_id"] == verified.id
    assert (receipt(project)["forced"], receipt(project)["counts"]["regressed"]) == (False, 1)
    assert "answer" not in json.dumps(receipt(project))


@pytest.mark.parametrize("answer", ["n\n", "\n", ""])
def test_nothing_is_written_without_a_yes(project, verified, answer):
    assert "--yes" in project("apply", stdin=answer, code=1).err
    assert project.prompt.read_text() == BASELINE


def test_a_hand_edit_shuts_the_gate_and_force_is_recorded(project, verified):
    project.candidate.write_text(CANDIDATE + " ")
    assert "was edited after run-0001" in project("apply", "--yes", code=1).err
    project("apply", "--yes", "--force")
    assert project.prompt.read_text() == CANDIDATE + " "
    assert receipt(project)["forced"]
    assert "--force" in project("check", "prompt.md", code=1).err
    assert project("trends", "--json").json["runs"][0]["decision"] == "forced"


@pytest.mark.parametrize(
    "other",
    [
        {"baseline": "Another baseline."},
        {"target": TARGET.model_copy(update={"cohort": TARGET.cohort.model_copy(update={"version_id": "c2"})})},
        {
            "target": TARGET.model_copy(
                update={"evaluators": [TARGET.evaluators[0].model_copy(update={"params": {"a": 1}})]}
            )
        },
    ],
)
def test_a_verification_against_something_else_does_not_count(project, store, other):
    store_verification(store, run(**other), FINE)
    store.save_run(run("run-0002"))
    assert "no finished verification" in project("apply", "--yes", "--run", "run-0002", code=1).err


def test_the_newest_attempt_decides(project, store, verified):
    store_verification(store, run(), FAILED, attempt=2)
    assert "newest verification failed" in project("apply", "--yes", code=1).err
    project("check", "candidate.md", code=1)
    store_verification(store, run(), [*FINE, (1, "crash")], attempt=3)
    project("apply", "--yes")


def test_a_changed_prompt_is_never_overwritten(project, verified):
    project.prompt.write_text("A teammate's edit.")
    assert "has changed" in project("apply", "--yes", "--force", code=1).err
    assert project.prompt.read_text() == "A teammate's edit."


def test_mode_symlink_bom_and_line_ends_are_kept_and_revert_restores_the_bytes(project, verified):
    real = project.root / "real.md"
    original = b"\xef\xbb\xbf" + BASELINE.replace("\n", "\r\n").encode()
    real.write_bytes(original)
    real.chmod(0o640)
    project.prompt.unlink()
    project.prompt.symlink_to("real.md")
    project("apply", "--yes")
    assert "already applied" in project("apply", "--yes").out
    assert (project.prompt.is_symlink(), real.stat().st_mode & 0o777) == (True, 0o640)
    assert real.read_bytes() == original + b"- Always cite the order.\r\n"
    project("revert")
    assert real.read_bytes() == original
    assert not (project.root / "prompt.md.receipt.json").exists()
    assert "nothing to revert" in project("revert", code=1).err


def test_revert_keeps_later_edits(project, verified):
    project("apply", "--yes")
    project.prompt.write_text(CANDIDATE + "- Later.\n")
    assert "would discard" in project("revert", code=1).err
    assert project.prompt.read_text().endswith("- Later.\n")


def test_a_rejected_run_is_not_applied(project, verified):
    project("reject")
    assert "was rejected" in project("apply", "--yes", code=1).err
    project("apply", "--yes", "--force")
    assert "was rejected" in project("check", "prompt.md", code=1).err


def test_a_report_never_replaces_the_prompt(project, verified):
    assert "would replace it" in project("report", "--output", "./prompt.md", code=1).err
    project("report", "--output", "report.html")
    assert (project.prompt.read_text(), (project.root / "report.html").read_text()[:9]) == (BASELINE, "<!doctype")


def test_a_receipt_vouches_in_a_clone_with_no_store(project, verified):
    project("apply", "--yes")
    shutil.rmtree(project.store)
    project.prompt.write_bytes(CANDIDATE.replace("\n", "\r\n").encode())
    assert "receipt" in project("check", "prompt.md").out
    project.prompt.write_text(CANDIDATE + "x")
    assert "changed since its receipt" in project("check", "prompt.md", code=1).err


def test_with_no_backend_verify_explains_and_the_rest_works(project):
    assert project.run(None, "--json").json == {"run_id": "run-0001"}
    assert "--cohort NAME" in project("verify", code=1).err
    project("apply", "--yes")
    assert project.prompt.read_text() == CANDIDATE
    assert "applied" in project("trends").out
    project("check", "prompt.md", code=1)


def test_a_kitaru_table_gates_a_run_made_without_one(project):
    project.run()
    project.settings("[kitaru]\n")
    assert "has no cohort" in project("apply", "--yes", code=1).err


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[: len(text) // 2], "damaged or cut short"),
        (
            lambda text: text.replace(f'"format_version":{FORMAT_VERSION}', f'"format_version":{FORMAT_VERSION + 1}'),
            "Upgrade",
        ),
        (lambda text: '{"format_version": 7}', "Upgrade"),
    ],
)
def test_a_bad_verification_file_never_opens_the_gate(project, store, verified, damage, message):
    path = store.verification_path(verified.id)
    path.write_text(damage(path.read_text()))
    for command in (["apply", "--yes"], ["check", "candidate.md"], ["report"]):
        assert message in project(*command, code=1).err
    assert project.prompt.read_text() == BASELINE


def test_a_write_that_the_disk_refuses_loses_nothing(project, store):
    long = CANDIDATE * 2000
    project.candidate.write_text(long)
    store_verification(store, run(candidate=long), FINE)
    limited = ["bash", "-c", 'ulimit -f 20; exec "$0" -m tracegrad_pipeline apply --yes', sys.executable]
    ran = subprocess.run(limited, cwd=project.root, capture_output=True, text=True)
    assert (ran.returncode, project.prompt.read_text()) == (1, BASELINE)
    assert "Cannot write" in ran.stderr
    assert not list(project.root.glob(".*.tmp"))
    project("apply", "--yes")
    project("revert")
    assert project.prompt.read_text() == BASELINE


def test_the_gate_loads_neither_dagster_nor_kitaru(project, verified):
    command = [sys.executable, "-X", "importtime", "-m", "tracegrad_pipeline", "apply", "--yes"]
    imports = subprocess.run(command, cwd=project.root, capture_output=True, text=True, check=True).stderr
    assert "pydantic" in imports
    assert not [name for name in ("dagster", "kitaru", "pandas", "httpx") if name in imports]


def test_a_run_writes_only_its_own_text(project, store, verified):
    other = CANDIDATE + "- Be kind.\n"
    store_verification(store, run("run-0002", candidate=other), FINE)
    project.candidate.write_text(other)
    assert "was edited after run-0001" in project("apply", "--run", "run-0001", "--yes", code=1).err
    assert project.prompt.read_text() == BASELINE


def test_a_rejection_is_of_the_text_and_outlasts_force(project, store, verified):
    project("reject")
    store.save_run(run("run-0002"))
    store.save_run(run("run-0003", target=None))
    for run_id in ("run-0002", "run-0003"):
        assert "rejected in run-0001" in project("apply", "--run", run_id, "--yes", code=1).err
    project("apply", "--run", "run-0001", "--yes", "--force")
    assert "rejected in run-0001" in project("apply", "--run", "run-0001", "--yes", code=1).err
    assert receipt(project)["forced"]
    project("reject", "--undo", "--run", "run-0001")
    project("apply", "--run", "run-0001", "--yes")
    assert not receipt(project)["forced"]
    history = load_decisions(store, "run-0001").history
    assert [each.action for each in history] == ["rejected", "forced", "reconsidered", "applied"]


def test_a_rejected_text_does_not_come_back_with_another_line_end(project, store, verified):
    project("reject")
    project.candidate.write_text(f"{CANDIDATE}\n")
    store_verification(store, run("run-0002", candidate=f"{CANDIDATE}\n"), [(1.0, 1.0)])
    assert "rejected in run-0001" in project("apply", "--run", "run-0002", "--yes", code=1).err


def test_a_run_with_no_cohort_does_not_pass_a_text_that_failed(project, store):
    store_verification(store, run(), FAILED)
    store.save_run(run("run-0002", target=None))
    assert "Not applied" in project("apply", "--run", "run-0002", "--yes", code=1).err


def test_a_newer_failure_on_another_cohort_outranks_an_old_pass(project, store, verified):
    project("apply", "--yes")
    elsewhere = TARGET.model_copy(update={"cohort": TARGET.cohort.model_copy(update={"version_id": "c2"})})
    store_verification(store, run("run-0002", target=elsewhere), FAILED, attempt=2)
    assert "newest verification failed, in run-0002" in project("check", "prompt.md", code=1).err


def test_replays_that_died_are_said_wherever_a_text_is_called_verified(project, store):
    store_verification(store, run(), [(1, 1)] * 3 + [(1, "crash")] * 3)
    assert "some replays failed" in project("apply", "--yes").out
    assert "3 of 6 replays failed" in receipt(project)["summary"]
    assert "3 of 6 replays failed" in project("check", "prompt.md").out
    shutil.rmtree(project.store)
    assert "3 of 6 replays failed" in project("check", "prompt.md").out


def test_where_the_run_is_in_doubt_apply_asks_for_it(project, store):
    store.save_run(run("run-0002", candidate="Made last."))
    store_verification(store, run(), FINE)
    assert "Name it with --run" in project("apply", "--yes", code=1).err
    (store.home("run", "run-0002") / "pipeline-run.json").unlink()
    assert "Name it with --run" in project("apply", "--yes", code=1).err


def test_moving_a_damaged_verification_away_does_not_bring_back_an_older_pass(project, store, verified):
    store.verification_path(store_verification(store, run(), FAILED, attempt=2).id).unlink()
    for command in (["apply", "--yes"], ["check", "candidate.md"]):
        assert "missing from the store" in project(*command, code=1).err


@pytest.mark.parametrize("fault", ["full", "killed"])
@pytest.mark.parametrize("call", ["fsync", "replace"])
def test_apply_is_all_or_nothing_wherever_the_disk_fills_or_it_is_killed(project, verified, fault, call):
    script = """if True:
        import errno, os, sys
        from tracegrad_pipeline.cli.main import main
        fault, call, left = sys.argv[1], sys.argv[2], [int(sys.argv[3])]
        real = getattr(os, call)
        def failing(*arguments):
            left[0] -= 1
            if left[0] == -1:
                os._exit(9) if fault == "killed" else None
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return real(*arguments)
        setattr(os, call, failing)
        sys.argv[1:] = ["apply", "--yes"]
        main()
    """
    for nth in range(20):
        ran = subprocess.run(
            [sys.executable, "-c", script, fault, call, str(nth)], cwd=project.root, capture_output=True, text=True
        )
        assert "Traceback" not in ran.stderr
        reverted = project("revert", code=None).code == 0
        assert reverted or ran.returncode
        assert (project.prompt.read_text(), list(project.root.glob("*.receipt.json"))) == (BASELINE, [])
        if ran.returncode == 0:
            break
    assert 0 < nth < 19

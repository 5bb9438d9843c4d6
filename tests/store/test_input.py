import hashlib
import os
import subprocess

import pytest

from testkit.turns import BASELINE


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b" \n", "empty"),
        (BASELINE.replace("\n", "\r\n").encode(), "equals the baseline"),
        ("Grüße".encode("cp1252"), "Save it as UTF-8"),
        ("hello".encode("utf-16"), "Save it as UTF-8"),
        ("hello".encode("utf-16-le"), "Save it as UTF-8"),
        (b"x" * 1_000_001, "limit of 1,000,000 bytes"),
    ],
    ids=["empty", "equal", "cp1252", "utf-16", "utf-16 with no mark", "too large"],
)
def test_a_bad_candidate_is_refused_and_makes_no_run(project, content, message):
    project.candidate.write_bytes(content)
    assert message in project.run(code=1).err
    assert not project.store.exists()


def test_a_bom_and_crlf_hash_as_the_clean_text(project, store):
    text = 'Réponds 日本語 {} {"a":1} \n'
    project.candidate.write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    project.run()
    assert store.run("run-0001").candidate_hash == "sha256:" + hashlib.sha256(text.encode()).hexdigest()
    project("apply", "--yes")
    assert project.prompt.read_bytes() == text.encode()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("[kitaru]\nmin_comparible = 1", "Did you mean 'min_comparable'?"),
        ("[kitaro]", "Did you mean 'kitaru'?"),
        ("[evaluators.q]\ntolerence = 1", "Did you mean 'tolerance'?"),
        ('[steps.s]\nchecks = [{type = "shell", comand = "x"}]', "Did you mean 'command'?"),
        ('[kitaru]\ntool_policy = "passthrough"', "'tool_policy' is unknown"),
        ('[kitaru]\napi_url = "http://127.0.0.1:1"', "'api_url' is unknown"),
        ("[kitaru]\nmin_comparable = 50", "kitaru.min_comparable must be at most 1."),
        ("[kitaru]\nmax_cost = nan", "finite"),
        ('[kitaru]\nfail_on = "worse"', "not a rule to fail on"),
        ("[kitaru]\ndrops_instructions = true", "import the adapter from tracegrad_agent"),
        ("[kitaru]\nrepeat = 'many'", "kitaru.repeat must be a whole number"),
        ("[kitaru]\nsince = 'a week'", "is not an age"),
        ("[tools.search]", "names no argument and no answer"),
        ("[kitaru", "not valid TOML"),
    ],
)
def test_bad_settings_name_the_cause(project, settings, message):
    project.settings(settings)
    assert message in project.run(code=1).err


@pytest.mark.parametrize("run_id", ["../x", "/tmp", "a/b", "..", "", "run-0001\n"])
def test_a_run_id_cannot_leave_the_store(project, run_id):
    project.run()
    for command in ("verify", "report", "apply", "reject", "cancel"):
        assert "is not a run id" in project(command, "--run", run_id, code=1).err


@pytest.mark.parametrize(
    "line",
    [
        "verify --backend other",
        "verify --repeat 0",
        "verify --fail-on worse",
        "apply --accept one",
        "report --format pdf",
        "run",
    ],
)
def test_wrong_usage_exits_2(project, line):
    assert "Usage" in project(*line.split(), code=2).err


def test_the_store_ignores_itself_in_git(project):
    subprocess.run(["git", "init", "-q"], cwd=project.root, check=True)
    project.run()
    listed = subprocess.run(["git", "status", "--porcelain"], cwd=project.root, capture_output=True, text=True).stdout
    assert listed.split() == ["??", "candidate.md", "??", "prompt.md"]


def test_the_project_can_be_named_from_elsewhere(project, tmp_path, monkeypatch):
    monkeypatch.setenv("TRACEGRAD_PROJECT", str(tmp_path))
    project.run()
    project("apply", "--yes")
    assert (tmp_path / ".tracegrad/runs/run-0001").is_dir()
    assert project.prompt.read_text() == project.candidate.read_text()


def test_a_file_name_in_latin_1_is_named_as_the_cause(project):
    name = os.fsdecode(b"caf\xe9.md")
    (project.root / name).write_text("Another prompt.")
    assert "Rename the file" in project("run", "--prompt", "prompt.md", "--candidate", name, code=1).err


def test_two_changes_at_once_are_refused(project):
    assert "A run tries one change" in project.run(None, "--model", "small", code=1).err

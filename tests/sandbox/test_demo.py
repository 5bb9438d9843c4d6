"""The demo, run from a built wheel outside the checkout, so that a file left out of the wheel shows."""

import itertools
import os
import re
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import httpx

from testkit.project import BIN
from tracegrad_pipeline.sandbox.processes import answers


def test_the_demo_from_a_wheel(tmp_path):
    subprocess.run(
        [BIN / "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=Path(__file__).parents[2], check=True
    )
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    assert (tmp_path / "site/tracegrad_pipeline/py.typed").exists()
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    env = os.environ | {"PYTHONPATH": str(tmp_path / "site"), "KITARU_API_KEY": "the user's own, which must be ignored"}
    command = [sys.executable, "-m", "tracegrad_pipeline", "demo", "--keep"]
    demo = subprocess.Popen(command, cwd=scratch, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    try:
        shown = "".join(itertools.takewhile(lambda line: not line.startswith("To try"), demo.stdout))
        addresses = dict(re.findall(r"^(Kitaru|Dagster|Shadow replay): (\S+)$", shown, re.MULTILINE))
        assert len(addresses) == 3, shown
        assert all(map(answers, addresses.values()))
        assert "awaits a mark" in httpx.get(addresses["Shadow replay"] + "/replays/batch-0001").text
    finally:
        demo.send_signal(signal.SIGINT)
        demo.communicate(timeout=90)
    assert demo.returncode == 0
    assert not any(map(answers, addresses.values()))
    assert re.search(r"Improved +5\nRegressed +1 \(1 assisted\)\nUnchanged +9 \(\d assisted\)\nDiverged +1\n", shown)
    for expected in (
        "a scripted model",
        'TOOL_HISTORY_MISS search_account(order="A-1008")',
        "they logged 0",
        '[tools.search_help]  # 6 recorded calls\nnear = ["query"]',
        "was never verified",
    ):
        assert expected in shown
    assert "a refund is promised after the 30 days" in (scratch / "tracegrad-demo-report.html").read_text()

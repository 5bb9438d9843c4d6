"""A real `tracegrad serve`, and what the tests of its pages share."""

import os
import subprocess
from contextlib import contextmanager

import httpx

from testkit.project import BIN
from tracegrad_pipeline.sandbox.processes import Service, free_port

UNWELL = (503, "application/json", b'{"detail": "restarting"}')


class Site(httpx.Client):
    def __init__(self, port, process):
        super().__init__(base_url=f"http://127.0.0.1:{port}", timeout=120)
        self.process = process

    def url(self, path):
        return str(self.base_url.join(path))

    def job_ids(self):
        """The ids of the server's own child processes."""
        found = subprocess.run(["ps", "-A", "-o", "pid=,ppid="], capture_output=True, text=True, check=True)
        pairs = (map(int, line.split()) for line in found.stdout.splitlines())
        return [pid for pid, parent in pairs if parent == self.process.pid]


@contextmanager
def serving(project, **env):
    port = free_port()
    command = [BIN / "tracegrad", "serve", "--port", str(port)]
    service = Service(command, log=project.root / f"serve-{port}.log", env=os.environ | env)
    try:
        service.wait_until(lambda: "Shadow replay:" in service.log.read_text())
        with Site(port, service.process) as site:
            yield site
    finally:
        service.stop()
    assert "Traceback" not in service.log.read_text()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def fits_a_phone(page):
    """Neither the page nor any card on it scrolls sideways."""
    page.set_viewport_size({"width": 390, "height": 800})
    return page.evaluate(
        "[document.documentElement, ...document.querySelectorAll('.card')].every(e => e.scrollWidth <= e.clientWidth)"
    )

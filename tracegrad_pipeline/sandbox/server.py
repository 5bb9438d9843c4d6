"""A Kitaru server and its workers, bound to loopback with analytics off."""

import json
import os
import secrets
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from tracegrad_pipeline.sandbox.postgres import Postgres
from tracegrad_pipeline.sandbox.processes import LOOPBACK, Service, answers, free_port

# At Python's own threshold, the server spends about a tenth of its time collecting garbage.
_SERVE = "import gc, runpy; gc.set_threshold(50_000); runpy.run_module('kitaru.server.api.main', run_name='__main__')"


class KitaruServer:
    def __init__(self, postgres: Postgres, folder: Path, settings: Mapping[str, str] | None = None) -> None:
        self.folder = folder
        self.port = free_port()
        self.url = f"http://{LOOPBACK}:{self.port}"
        self.client_env = {
            "KITARU_API_URL": self.url,
            "KITARU_CONFIG_DIR": str(folder / "kitaru-config"),
            "DO_NOT_TRACK": "1",
        }
        self._settings = {
            "HOST": LOOPBACK,
            "PORT": str(self.port),
            "CORS_ALLOW_ORIGINS": self.url,
            "ANALYTICS_OPT_IN": "false",
            "LOG_LEVEL": "WARNING",
            # Connections beyond the pool are opened and closed for each request, which costs more than the request.
            "DB_POOL_SIZE": "15",
            "DB_HOST": LOOPBACK,
            "DB_PORT": str(postgres.port),
            "DB_PWD": postgres.password,
            "DB_NAME": f"kitaru_{secrets.token_hex(4)}",
            "JWT_SIGNING_KEY": secrets.token_hex(32),
            "SECRET_ENCRYPTION_KEY": secrets.token_hex(32),
            **(settings or {}),
        }

    def environment(self) -> dict[str, str]:
        """This process's environment without the user's own Kitaru and Dagster, pointed at the sandbox."""
        foreign = ("KITARU_", "DAGSTER_HOME", "TRACEGRAD_")
        return {name: value for name, value in os.environ.items() if not name.startswith(foreign)} | self.client_env

    def start(self) -> None:
        self.service = Service(
            [sys.executable, "-c", _SERVE],
            log=self.folder / "kitaru.log",
            env=self.environment() | {f"KITARU_SERVER_{name}": value for name, value in self._settings.items()},
        )
        try:
            self.service.wait_until(lambda: answers(f"{self.url}/api/v1/info"))
        except BaseException:
            self.service.stop()
            raise

    def __enter__(self) -> "KitaruServer":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.service.stop()

    @contextmanager
    def worker(
        self,
        concurrency: int = 3,
        only_agent_version: str | None = None,
        module: str = "tracegrad_agent.worker",
        env: Mapping[str, str] | None = None,
    ) -> Iterator[Service]:
        log = self.folder / f"worker-{secrets.token_hex(4)}.log"
        settings = {
            "CONCURRENCY": str(concurrency),
            "POLL_INTERVAL": "0.2",
            "HEARTBEAT_INTERVAL": "1",
            "DRAIN_TIMEOUT": "1",
            "BLOB_CACHE_ROOT": str(self.folder / "blobs"),
            "PAYLOAD_CACHE_ROOT": str(self.folder / "payloads"),
        }
        if only_agent_version:
            claims = [{"kind": "agent", "agent_version_id": only_agent_version}, {"kind": "evaluator"}]
            settings["SCOPE"] = json.dumps({"claims": claims})
        worker = Service(
            [sys.executable, "-m", module],
            log=log,
            env=self.environment()
            | {f"KITARU_WORKER_{name}": value for name, value in settings.items()}
            | dict(env or {}),
        )
        try:
            worker.wait_until(lambda: "Registered worker" in log.read_text())
            yield worker
        finally:
            worker.stop()

"""A temporary PostgreSQL cluster from the machine's own binaries."""

import os
import secrets
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tracegrad_pipeline.errors import TracegradError
from tracegrad_pipeline.sandbox.processes import LOOPBACK, Service, free_port

_OFF_PATH = ("usr/lib/postgresql/*/bin", "opt/homebrew/opt/postgresql*/bin", "usr/local/opt/postgresql*/bin")


@dataclass(frozen=True)
class Postgres:
    port: int
    password: str


def find_binaries() -> Path:
    # Debian and Homebrew keep the server's programs off PATH.
    folders = [str(path) for pattern in _OFF_PATH for path in sorted(Path("/").glob(pattern), reverse=True)]
    initdb = shutil.which("initdb", path=os.pathsep.join([os.environ.get("PATH", ""), *folders]))
    if initdb is None:
        raise TracegradError(
            "PostgreSQL is not installed. Run `apt-get install postgresql`, `brew install postgresql@17` "
            "or `conda install -c conda-forge postgresql`."
        )
    return Path(initdb).resolve().parent


@contextmanager
def running_postgres() -> Iterator[Postgres]:
    binaries = find_binaries()
    # PostgreSQL refuses to run as root.
    user = "nobody" if os.geteuid() == 0 else None
    postgres = Postgres(port=free_port(), password=secrets.token_hex(16))
    env = {"PATH": os.environ.get("PATH", ""), "LC_ALL": "C"}
    with tempfile.TemporaryDirectory(prefix="tracegrad-postgres-") as name:
        folder = Path(name)
        (folder / "password").write_text(postgres.password)
        if user:
            shutil.chown(folder, user)
            shutil.chown(folder / "password", user)
        options = "-D data -U postgres -E UTF8 -A scram-sha-256 --pwfile password --no-sync"
        created = subprocess.run(
            [binaries / "initdb", *options.split()],
            cwd=folder,
            env=env,
            user=user,
            capture_output=True,
            text=True,
        )
        if created.returncode:
            raise TracegradError(f"PostgreSQL's initdb failed:\n{created.stderr}")
        address = ["-h", LOOPBACK, "-p", str(postgres.port)]
        server = Service(
            [binaries / "postgres", "-D", "data", *address, "-k", "", "-F"],
            log=folder / "postgres.log",
            env=env,
            user=user,
        )
        try:
            server.wait_until(lambda: subprocess.call([binaries / "pg_isready", "-q", *address]) == 0)
            yield postgres
        finally:
            server.stop()

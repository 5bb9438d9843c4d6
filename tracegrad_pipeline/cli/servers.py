"""The commands that start servers."""

import os
import signal
import socket
import sys
from typing import Annotated

import typer

from tracegrad_pipeline.cli.console import Exit, open_store, warn
from tracegrad_pipeline.errors import Refusal

LOOPBACK = "127.0.0.1"
PortOption = Annotated[int, typer.Option(metavar="N", min=1, max=65535)]


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise Refusal(f"Cannot listen on {host} port {port}: {error.strerror}. Choose another with --port.") from error


def serve(
    host: Annotated[str, typer.Option(help="Any address but loopback needs TRACEGRAD_SERVE_TOKEN.")] = LOOPBACK,
    port: PortOption = 8400,
) -> None:
    """Serve shadow replay's API and pages."""
    from tracegrad_pipeline.web.guard import token_for
    from tracegrad_pipeline.web.server import Server

    server = Server(open_store(), token_for(host))
    listener = _listen(host, port)
    warn(f"Shadow replay: http://{f'[{host}]' if ':' in host else host}:{port}/ui")
    # Uvicorn raises the signal again after shutting down. Python would then wait for any request that hangs.
    signal.signal(signal.SIGINT, lambda *_: os._exit(Exit.INTERRUPTED))
    server.run([listener])


def ui(port: PortOption = 3000) -> None:
    """Open this project in the Dagster UI."""
    from tracegrad_pipeline.assets.execution import register_partitions
    from tracegrad_pipeline.assets.wiring import BATCHES, RUNS
    from tracegrad_pipeline.resources.instance import dagster_home
    from tracegrad_pipeline.shadow.storage import batch_ids

    store = open_store()
    _listen(LOOPBACK, port).close()
    register_partitions(store, {RUNS: store.run_ids(), BATCHES: batch_ids(store)})
    env = os.environ | {"DAGSTER_HOME": str(dagster_home(store)), "TRACEGRAD_PROJECT": str(store.root)}
    warn(f"Dagster UI: http://{LOOPBACK}:{port}")
    arguments = ["-m", "tracegrad_pipeline.definitions", "-h", LOOPBACK, "-p", str(port)]
    os.execve(sys.executable, [sys.executable, "-m", "dagster_webserver", *arguments], env)


def demo(
    keep: Annotated[bool, typer.Option("--keep", help="Keep the UIs up until Ctrl-C.")] = False,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="A real model, such as openai:gpt-4o-mini.")] = None,
) -> None:
    """Verify a prompt from start to end on a throw-away Kitaru server."""
    from tracegrad_pipeline.sandbox.demo.tour import tour

    tour(keep=keep, model=model)

"""The `tracegrad-agent` command."""

import argparse
import logging
import sys
from collections.abc import Sequence
from pathlib import Path
from uuid import UUID

from tracegrad_agent.worker.errors import CannotStart

_WORKER_EXTRA = ("packaging", "pydantic_settings")


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    logging.basicConfig(level=options.log_level.upper(), format="%(asctime)s %(name)s %(levelname)s %(message)s")
    if options.log_level != "debug":
        # A line for every request, idle polls included, would bury the rest.
        logging.getLogger("httpx").setLevel(logging.WARNING)
    try:
        return _work(options)
    except CannotStart as error:
        print(f"tracegrad-agent: {error}", file=sys.stderr)
        return 1


def _work(options: argparse.Namespace) -> int:
    try:
        from tracegrad_agent.worker import foreground, settings
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in _WORKER_EXTRA:
            raise
        raise CannotStart("Kitaru's worker is not installed. Install it: pip install 'kitaru[worker]'") from error
    config = settings.worker_config(options)
    return foreground.run_worker(settings.server_address(options.server), config)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tracegrad-agent", description="What runs beside your agent.")
    summary = "Run a Kitaru worker that imports your agent's libraries once, and forks a process for each task."
    worker = parser.add_subparsers(dest="command", required=True).add_parser(
        "worker",
        help=summary,
        description=summary,
        epilog="What is not given comes from Kitaru's KITARU_WORKER_* variables.",
    )
    add = worker.add_argument
    add("--concurrency", type=int, metavar="N", help="how many tasks run at once (default: 10)")
    add("--server", metavar="URL", help="the Kitaru server (default: KITARU_API_URL, or that of `kitaru login`)")
    add("--name", help="the worker's name in Kitaru")
    add(
        "--claim",
        action="append",
        metavar="KIND",
        help="take only agent, evaluator, importer, analyzer or agent=AGENT_VERSION_ID tasks; may be repeated",
    )
    add("--selector", action="append", metavar="KEY=VALUE,...", help="take tasks by label; may be repeated")
    add("--job-id", type=UUID, metavar="ID", help="take only this job's tasks, and stop when it ends")
    add("--claim-batch-size", type=int, metavar="N", help="the most tasks to take in one request")
    add("--poll-interval", type=float, metavar="SECONDS", help="the wait when there is no task (default: 0.5)")
    add("--heartbeat-interval", type=float, metavar="SECONDS", help="the wait between heartbeats (default: 10)")
    add("--timeout", type=float, metavar="SECONDS", help="stop taking tasks after this long")
    add("--drain-timeout", type=float, metavar="SECONDS", help="when stopping, cancel tasks that take longer")
    add("--blob-cache-root", type=Path, metavar="FOLDER", help="where evaluators' scripts are kept")
    add("--payload-cache-root", type=Path, metavar="FOLDER", help="where files to import are kept")
    add("--metadata", action="append", metavar="KEY=VALUE", help="shown with the worker in Kitaru; may be repeated")
    add("--log-level", type=str.lower, choices=["debug", "info", "warning", "error"], default="info")
    return parser

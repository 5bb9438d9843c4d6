"""`python -m tracegrad_agent.worker` is `tracegrad-agent worker`."""

import sys

from tracegrad_agent.worker.command import main

if __name__ == "__main__":
    sys.exit(main(["worker", *sys.argv[1:]]))

"""What a team would already have in Kitaru: an agent, its sessions, an evaluator, a cohort and some marks."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

from tracegrad_pipeline.errors import TracegradError
from tracegrad_pipeline.kitaru.shadow import KitaruShadow
from tracegrad_pipeline.sandbox.demo.shop import CUSTOMERS
from tracegrad_pipeline.shadow.labels import ProductionSession
from tracegrad_pipeline.text import as_text

AGENT = "support"
_RUN_AGENT = [sys.executable, "-m", "tracegrad_pipeline.sandbox.demo.agent"]


def record_cohort(kitaru: KitaruShadow, project: Path, model: str | None) -> list[ProductionSession]:
    """Newest first."""
    env = {"DEMO_PROJECT": str(project), "DEMO_MODEL": model or ""}
    version_id = kitaru.register_agent(AGENT, shlex.join(_RUN_AGENT), env)
    recorded = subprocess.run([*_RUN_AGENT, version_id], env=os.environ | env, capture_output=True, text=True)
    if recorded.returncode:
        cause = recorded.stderr.strip().rpartition("\n")[2]
        raise TracegradError(f"The demo agent failed: {cause}\nA real model needs its provider's package and API key.")
    sessions = next(kitaru.production(kitaru.agent_id(AGENT), None))
    kitaru.register_evaluator("quality", Path(__file__).with_name("evaluator.py").read_bytes())
    kitaru.register_cohort("support-production", AGENT, [each.session.id for each in sessions], "week-10")
    kitaru.skip_onboarding_survey()
    return sessions


def label_sessions(kitaru: KitaruShadow, sessions: list[ProductionSession]) -> None:
    """The marks are scripted: an answer that leaves out a delivery date is partial, the rest correct."""
    from tracegrad_agent.context import attach_context  # The tour says how to install it, if it is missing.

    queue_id = kitaru.open_production_queue(kitaru.agent_id(AGENT), [each.session.id for each in sessions])
    for each in sessions:
        customer = CUSTOMERS[(each.number - 1) % len(CUSTOMERS)]
        tier = "member" if each.number % 2 else "guest"
        attach_context(each.session.id, labels={"tier": tier}, vars={"refund_days": 30, "customer": customer})
        kitaru.mark_in_queue(
            queue_id, each.session.id, "partial" if "on its way." in as_text(each.output) else "correct"
        )

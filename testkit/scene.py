"""An agent of its own on a shared server: its sessions, cohort, evaluator and workers."""

import secrets

from kitaru.api_models.v1.experiment import ExperimentListParams
from kitaru.api_models.v1.experiment_run import ExperimentRunListParams
from kitaru.api_models.v1.job import JobListParams
from kitaru.api_models.v1.replay import ReplayListParams

from testkit.turns import BASELINE, Case, Tool, Turn, record
from testkit.worker import ScriptedWorker
from tracegrad_pipeline.kitaru.filters import among, in_chunks, where
from tracegrad_pipeline.kitaru.shadow import KitaruShadow

EVALUATOR_SCRIPT = b"""from kitaru.task.evaluator import EvaluationResult


def evaluate(view):
    good = "GOOD" in str(view.session.outputs)
    return EvaluationResult(name="quality", score=float(good), passed=good)
"""


def support(case):
    """Of each four sessions, the candidate improves the first and makes the second worse."""
    good = case.n % 4 != (1 if "cite" in case.prompt else 0)
    return Turn(f"{'GOOD' if good else 'BAD'} order {case.n}", [Tool(args={"order": case.n})])


class Scene:
    def __init__(self, connection, command="true", env=None, working_dir=None):
        self.connection, self.client = connection, connection.client
        self.kitaru = KitaruShadow(connection)
        suffix = secrets.token_hex(4)
        self.agent, self.cohort, self.evaluator = f"agent-{suffix}", f"cohort-{suffix}", f"quality-{suffix}"
        self.version_id = self.kitaru.register_agent(self.agent, command, env or {}, working_dir)
        self.agent_id = self.kitaru.agent_id(self.agent)
        self.kitaru.register_evaluator(self.evaluator, EVALUATOR_SCRIPT)
        self.sessions, self.workers = [], []

    def record(self, count, agent=support, prompt=BASELINE, version_id=..., in_order=True):
        """Questions are numbered on from those recorded before."""
        version = self.version_id if version_id is ... else version_id

        async def one(n):
            turn = agent(Case(f"question {n}", prompt))
            made = await record(self.client, turn, f"question {n}", prompt, agent_id=self.agent_id, version_id=version)
            return made[0]

        numbers = range(len(self.sessions), len(self.sessions) + count)
        made = [self.connection.call(one(n)) for n in numbers] if in_order else list(self.connection.each(one, numbers))
        self.sessions += made
        return made

    def freeze(self):
        self.kitaru.register_cohort(self.cohort, self.agent, self.sessions, "week-34")

    def worker(self, agent=support, version_id=None, **options):
        self.workers.append(ScriptedWorker(self.connection, version_id or self.version_id, agent, **options).start())
        return self.workers[-1]

    def prepare(self, count=4, agent=support, **worker_options):
        self.record(count, agent, in_order=count <= 40)
        self.freeze()
        return self.worker(agent, **worker_options)

    def experiments(self):
        return self.connection.all(
            self.client.experiments.iter(ExperimentListParams(filter=where("agent_id", self.agent_id)))
        )

    def runs(self):
        params = ExperimentRunListParams(filter=where("agent_id", self.agent_id), sort="created:asc")
        return self.connection.all(self.client.experiment_runs.iter(params))

    def replays(self):
        chunks = in_chunks("baseline_session_id", self.sessions)
        return [
            row
            for chunk in chunks
            for row in self.connection.all(self.client.replays.iter(ReplayListParams(filter=chunk)))
        ]

    def close(self):
        """Leave no live worker or waiting task to mislead the next user of the server."""
        for worker in self.workers:
            worker.stop()
        for run in self.runs():
            if run.status == "running":
                self.connection.call(self.client.experiment_runs.cancel(run.id))
        waiting = JobListParams(filter=among("status", ["pending", "running"]))
        for job in self.connection.all(self.client.jobs.iter(waiting)):
            if job.cancel_requested_at is None:
                self.connection.call(self.client.jobs.cancel(job.id))

    def mark(self, sessions, mark="correct"):
        queue = self.kitaru.open_production_queue(self.agent_id, sessions)
        for session in sessions:
            self.kitaru.mark_in_queue(queue, session, mark)

    def allow(self, project, step=""):
        project.settings(f'[replay]\nsafe_agents = ["kitaru:{self.agent}"]\n[steps.{self.agent}]\n{step}')

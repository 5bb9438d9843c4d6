"""A worker in this process. It claims real tasks from the real server, and scripts their outcomes."""

import asyncio
import time
from collections import Counter
from contextlib import suppress

import httpx
from kitaru.api_models.v1.task import TaskClaimRequest, TaskUpdateRequest
from kitaru.api_models.v1.worker import WorkerClaim, WorkerCreateRequest, WorkerRuntime, WorkerScope
from kitaru.client import KitaruClientError

from testkit.turns import BASELINE, Case, record


def good_or_bad(evaluator, output, params):
    good = "GOOD" in str(output)
    return [{"name": "quality", "score": float(good), "passed": good, "explanation": f"good: {good}"}]


class ScriptedWorker:
    def __init__(self, connection, version_id, agent, score=good_or_bad, concurrency=10, scope=None):
        self.connection, self.agent, self.score, self.concurrency = connection, agent, score, concurrency
        self.scope = scope or WorkerScope(
            claims=[WorkerClaim(kind="agent", agent_version_id=version_id), WorkerClaim(kind="evaluator")]
        )
        self.agent_runs = Counter()
        self.running = self.most_running = 0
        self.paused = False
        self.settled, self.settled_at = 0, None

    def start(self):
        client = self.connection.client
        request = WorkerCreateRequest(name="scripted", scope=self.scope, runtime=WorkerRuntime(platform="test"))
        registration = self.connection.call(client.workers.create(request))
        self.id, self._stopping = registration.worker.id, False
        self._loop = self.connection.start(self._claim(client.with_token(registration.token.get_secret_value())))
        return self

    def stop(self):
        if not self._stopping:
            self._stopping = True
            self._loop.result()
            self.connection.find(self.connection.client.workers.delete(self.id))

    async def _claim(self, client):
        tasks, pause = set(), 0
        while not self._stopping:
            for task in [task for task in tasks if task.done()]:
                tasks.remove(task)
                task.result()
            claimed = []
            if len(tasks) < self.concurrency and not self.paused:
                with suppress(KitaruClientError, httpx.HTTPError):
                    claimed = (
                        await client.tasks.claim(TaskClaimRequest(max_tasks=self.concurrency - len(tasks)))
                    ).tasks
            tasks |= {asyncio.create_task(self._perform(item)) for item in claimed}
            # Each claim costs the server as much as any request, so an idle worker asks less and less often.
            pause = 0 if claimed else 0.05 if tasks else min(0.3, pause + 0.05)
            await asyncio.sleep(pause)
        await asyncio.gather(*tasks)

    async def _perform(self, item):
        client = self.connection.client.with_token(item.token.get_secret_value())
        # As for a real worker, a task may be cancelled or deleted under it.
        with suppress(KitaruClientError, httpx.HTTPError):
            await client.tasks.update(item.task.id, TaskUpdateRequest(status="running"))
            perform = self._run_agent if item.spec.details.kind == "agent" else self._evaluate
            await client.tasks.update(item.task.id, await perform(client, item.spec.details))
            self.settled, self.settled_at = self.settled + 1, time.monotonic()

    async def _run_agent(self, client, details):
        replay = await client.replays.get(details.replay_id)
        prompt = (replay.override and replay.override.system_prompt) or BASELINE
        nth = self.agent_runs[details.inputs, prompt]
        self.agent_runs[details.inputs, prompt] += 1
        self.running += 1
        self.most_running = max(self.most_running, self.running)
        try:
            turn = self.agent(
                Case(details.inputs, prompt, replay=True, nth=nth, model=replay.override and replay.override.model)
            )
            turn = await turn if asyncio.isfuture(turn) else turn
            await asyncio.sleep(turn.takes)
            _, error = await record(client, turn, details.inputs, prompt, replay=replay)
        finally:
            self.running -= 1
        return TaskUpdateRequest(status="failed" if error else "completed", error=error)

    async def _evaluate(self, client, details):
        if details.evaluator_name == "tracegrad-replay-marker":
            return TaskUpdateRequest(status="completed", result=[{"name": "replay-batch", "value": "x"}])
        session = await client.sessions.get(details.input_session_id)
        results = self.score(details.evaluator_name, session.outputs, details.params)
        if asyncio.isfuture(results):  # It stands for an evaluator that the worker kills when its task is cancelled.
            await results
            return TaskUpdateRequest(status="canceled")
        if results is None:
            return TaskUpdateRequest(status="failed", error="the evaluator crashed")
        return TaskUpdateRequest(status="completed", result=results)

"""The script that a user would write on the SDK, from the moment that the run has ended."""

from kitaru.api_models.v1.evaluation import EvaluationListParams
from kitaru.api_models.v1.replay import ReplayListParams
from kitaru.api_models.v1.session_node import SessionNodeListParams

from tracegrad_pipeline.kitaru.filters import where


async def read_results(client, run_id):
    read = 0
    async for replay in client.replays.iter(
        ReplayListParams(filter=where("experiment_run_id", str(run_id)), size=1000)
    ):
        for session in (replay.baseline_session_id, replay.result_session_id):
            nodes = await client.sessions.list_nodes(session, SessionNodeListParams(include_payloads=True, size=1000))
            evaluations = await client.evaluations.list(EvaluationListParams(filter=where("session_id", str(session))))
            read += len(nodes.items) + len(evaluations.items)
    return read

"""The limit for any worker: `plain_loop.py AGENT_MODULE QUESTION...` answers and scores in one process."""

import importlib
import sys
from types import SimpleNamespace

from evaluator import evaluate


def passes(answer):
    return evaluate(SimpleNamespace(session=SimpleNamespace(outputs=answer))).passed


agent = importlib.import_module(sys.argv[1])
for question in sys.argv[2:]:
    # A verification scores the recorded answer as well as the new one.
    assert not passes(f"BAD {question}")
    assert passes(agent.answer_without_kitaru(question))

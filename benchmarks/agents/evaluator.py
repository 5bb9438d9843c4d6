"""Passes the answers that the scripted models give when the prompt asks them to cite."""

from kitaru.task.evaluator import EvaluationResult


def evaluate(view):
    good = "GOOD" in str(view.session.outputs)
    return EvaluationResult(name="quality", score=float(good), passed=good)

"""The demo's evaluator. It is uploaded to Kitaru and run by the worker; the product never imports it."""

from kitaru.task.evaluator import EvaluationResult, SessionView


def evaluate(view: SessionView) -> EvaluationResult:
    answer = view.session.outputs["answer"]
    order = next((node.outputs for node in view.nodes if node.tool_name == "get_order"), None) or {}
    late = order.get("days_since_delivery", 0) > 30
    rules = {
        "the order was not looked up": bool(order),
        "the delivery date is missing": order.get("delivery", "") in answer,
        "a refund is promised after the 30 days": not (late and "your refund" in answer),
    }
    broken = [fault for fault, kept in rules.items() if not kept]
    explanation = "; ".join(broken) or "follows the shop's rules"
    return EvaluationResult(
        name="quality", score=1 - len(broken) / len(rules), passed=not broken, explanation=explanation
    )

"""Tool rules for Kitaru's own adapters, which match arguments whole or in part, and no more.

So each likely spelling is listed, and last comes a loose match. A replay that got the wrong answer is not compared.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice, permutations, product

from pydantic import JsonValue

from tracegrad_pipeline.model.session import RecordedCall, ToolCall
from tracegrad_pipeline.model.trial import StaticAnswer
from tracegrad_pipeline.rules.tools.answers import AnswerRules
from tracegrad_pipeline.shared.arguments import Arguments
from tracegrad_pipeline.shared.tool_matching import ToolMatcher, overlooked

_MAX_SPELLINGS = 120


def _without(arguments: Arguments, names: Collection[str]) -> Arguments:
    return {name: value for name, value in arguments.items() if name not in names}


def _spellings(arguments: Arguments, sets: Collection[str], fold: Collection[str]) -> Iterator[Arguments]:
    def variants(name: str, value: JsonValue) -> Iterable[JsonValue]:
        if name in sets and isinstance(value, list):
            return [list(order) for order in islice(permutations(value), _MAX_SPELLINGS)]
        if name in fold and isinstance(value, str):
            text = " ".join(value.split())
            return dict.fromkeys([value, text.lower(), text.title(), text.capitalize(), text.upper()])
        return [value]

    for values in islice(product(*(variants(*item) for item in arguments.items())), _MAX_SPELLINGS):
        yield dict(zip(arguments, values, strict=True))


def static_cases(
    answer_rules: AnswerRules, recorded: Sequence[RecordedCall], missed: Sequence[ToolCall], *, imported: bool
) -> dict[str, list[StaticAnswer]]:
    """By tool. `missed` are the calls that earlier replays of the session got no right answer to."""
    answered = [call for call in recorded if call.error is None]
    matcher = ToolMatcher(answered, answer_rules.rules)
    matches = ((call, matcher.peek(call, answer_rules.signature(call.name))) for call in missed)
    known = [(call, answered[match.position]) for call, match in matches if match and match.position is not None]
    tools = {*answer_rules.rules, *answer_rules.unordered, *(call.name for call, _ in known)}
    answers: dict[str, list[StaticAnswer]] = {}
    for tool in sorted(tools | {call.name for call in answered if imported}):
        rule, sets = answer_rules.rules.get(tool), answer_rules.unordered.get(tool, ())
        own = [call for call in answered if call.name == tool]
        ignore, fold = (rule.ignore, [*rule.fold, *rule.near]) if rule else ([], [])
        cases = [StaticAnswer(call.arguments, True, call.result) for call in own]
        cases += [StaticAnswer(call.arguments, True, same.result) for call, same in known if call.name == tool]
        cases += [
            StaticAnswer(spelling, False, call.result)
            for call in own
            for spelling in _spellings(_without(call.arguments, ignore), sets, fold)
        ]
        if rule and rule.stub is not None:
            cases.append(StaticAnswer(None, False, rule.stub))
        else:
            loose = [*(overlooked(rule) if rule else ()), *sets]
            cases += [StaticAnswer(_without(call.arguments, loose), False, call.result) for call in own]
        answers[tool] = cases
    return answers

"""Rules for a tool or an argument that the agent does not have. A typo would silently leave the misses."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from rapidfuzz.distance import OSA

from tracegrad_pipeline.model.finding import Finding, finding
from tracegrad_pipeline.model.options import ToolRule
from tracegrad_pipeline.model.session import Trace
from tracegrad_pipeline.shared.tool_matching import overlooked
from tracegrad_pipeline.text import suggestion

_MOST_SLIPS = 2


def unknown_names(rules: Mapping[str, ToolRule], traces: Sequence[Trace], declared: Sequence[str]) -> list[Finding]:
    known: defaultdict[str, set[str]] = defaultdict(set, {name: set() for name in declared})
    for trace in traces:
        for tool, arguments in (trace.offered_tools or {}).items():
            known[tool] |= set(arguments)
        for call in trace.tool_calls:
            known[call.name] |= set(call.arguments)
    all_listed = declared or any(trace.offered_tools for trace in traces)
    found = []
    for tool, rule in rules.items():
        if tool not in known:
            # Kitaru's own adapters list no tools, and a rare one drops out of the newest sessions.
            if all_listed or any(OSA.distance(tool, other) <= _MOST_SLIPS for other in known.keys() - rules.keys()):
                found.append(finding("unknown_tool", tool=tool, hint=suggestion(tool, known)))
            continue
        for argument in overlooked(rule) if known[tool] else ():
            if argument not in known[tool]:
                hint = suggestion(argument, known[tool])
                found.append(finding("unknown_argument", tool=tool, argument=argument, hint=hint))
    return found

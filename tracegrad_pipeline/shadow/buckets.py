"""A bucket is the configuration that a session ran under."""

from collections.abc import Collection

from tracegrad_pipeline.errors import InvalidInput
from tracegrad_pipeline.model.session import Trace
from tracegrad_pipeline.records import Record
from tracegrad_pipeline.shadow.request import Selector, agent_name


class Bucket(Record):
    agent: str
    model: str | None
    provider: str | None
    prompt_hash: str | None
    agent_version: str | None

    @property
    def selector(self) -> dict[str, str]:
        """An empty value selects sessions that did not record the field."""
        return {name: value or "" for name, value in self.model_dump().items()}

    def __str__(self) -> str:
        shown = self.selector | {"prompt_hash": (self.prompt_hash or "")[:19]}
        return " ".join(f"{name}={value}" for name, value in shown.items())


def bucket_of(trace: Trace, agent: str, agent_version: str | None, template_hash: str | None) -> Bucket:
    def joined(values: set[str | None]) -> str | None:
        return "+".join(sorted(filter(None, values))) or None

    return Bucket(
        agent=agent,
        model=joined({call.model for call in trace.root_calls}),
        provider=joined({call.provider for call in trace.root_calls}),
        prompt_hash=template_hash or trace.system_prompt_hash,
        agent_version=agent_version,
    )


def matches(bucket: Bucket, selector: Selector) -> bool:
    def agrees(name: str, wanted: str) -> bool:
        actual = bucket.selector[name]
        if name == "prompt_hash" and wanted:
            return actual.removeprefix("sha256:").startswith(wanted.removeprefix("sha256:"))
        return actual == (agent_name(wanted) if name == "agent" else wanted)

    return all(agrees(name, str(wanted)) for name, wanted in selector.model_dump(exclude_none=True).items())


def only_match(buckets: Collection[Bucket], selector: Selector) -> Bucket:
    matching = [bucket for bucket in buckets if matches(bucket, selector)]
    if len(matching) == 1:
        return matching[0]
    problem = f"{len(matching)} buckets; add a field to name one" if matching else "no bucket. The recent ones"
    lines = "".join(f"\n  {bucket}" for bucket in list(matching or buckets)[:20])
    raise InvalidInput(f"The selector matches {problem}:{lines}")

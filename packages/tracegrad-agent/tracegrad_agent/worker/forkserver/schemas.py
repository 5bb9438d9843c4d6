"""Pydantic schemas built in advance, for the models and adapters that libraries build on first use."""

import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from .imports import contents


class DeferredSchemas:
    def __init__(self) -> None:
        self._unbuilt: dict[str, Any] | None = None

    def build(self, names: list[str], modules: Iterable[str]) -> None:
        owners = _models() | _adapters(modules)
        if not owners:
            return
        for name in names:
            # One that cannot be built here is built by the task, as it would be anyway.
            with suppress(Exception):
                _use(owners[name])
        self._unbuilt = {name: owner for name, owner in owners.items() if not _is_built(owner)}

    def built_by_task(self, modules: Iterable[str]) -> list[str]:
        """If the task imported pydantic itself, that includes those which were built at import."""
        owners = _models() | _adapters(modules) if self._unbuilt is None else self._unbuilt
        return [name for name, owner in owners.items() if _is_built(owner)]


def _use(owner: Any) -> object:
    """Until its first use, the validator is a stand-in that builds the real one."""
    return getattr(owner, "__pydantic_validator__" if isinstance(owner, type) else "validator").title


def _is_built(owner: Any) -> bool:
    return bool(vars(owner).get("__pydantic_complete__" if isinstance(owner, type) else "pydantic_complete", True))


def _models() -> dict[str, Any]:
    base = getattr(sys.modules.get("pydantic.main"), "BaseModel", None)
    found, waiting = {}, type.__subclasses__(base) if base else []
    while waiting:
        model = waiting.pop()
        waiting += type.__subclasses__(model)
        found[f"{model.__module__}.{model.__qualname__}"] = model
    return found


def _adapters(modules: Iterable[str]) -> dict[str, Any]:
    adapter = getattr(sys.modules.get("pydantic.type_adapter"), "TypeAdapter", None)
    return {
        f"{module}.{name}": value
        for module in modules
        for name, value in list(contents(module).items())
        if type(value) is adapter
    }

"""Base classes and hashing for everything that is passed around or stored."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails

from tracegrad_pipeline.errors import InvalidInput
from tracegrad_pipeline.text import suggestion

FORMAT_VERSION = 3

Model = TypeVar("Model", bound=BaseModel)

_MISTAKES = {
    "missing": "is missing",
    "greater_than": "must be above {gt:g}",
    "greater_than_equal": "must be at least {ge:g}",
    "less_than_equal": "must be at most {le:g}",
    "finite_number": "must be a finite number",
    "literal_error": "must be {expected}",
    "union_tag_invalid": "must have one of these types: {expected_tags}",
    "union_tag_not_found": "needs a type",
    "string_too_short": "must not be empty",
    "string_too_long": "is longer than the limit of {max_length:,} characters",
    "string_pattern_mismatch": "must match {pattern}",
    "string_unicode": "is not valid UTF-8. Rename the file, if it is one",
}
_KINDS = {
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "string": "text, in quotes",
    "list": "a list",
    "dict": "a table of names and values",
    "model": "a table of names and values",
    "uuid": "an id, as Kitaru prints it",
}


class Record(BaseModel):
    # Deferred, so that a command pays only for the models that it uses.
    model_config = ConfigDict(frozen=True, defer_build=True, protected_namespaces=())

    if TYPE_CHECKING:
        # So that `record and record.field` has the type of the field, or None.
        def __bool__(self) -> Literal[True]: ...


class StoredRecord(Record):
    format_version: int = FORMAT_VERSION


class BulkRecord(Record):
    """One of which a cohort has thousands."""

    def model_post_init(self, context: object) -> None:
        # Pydantic's note of which fields were given takes more memory than their values.
        self.model_fields_set.clear()


class StrictRecord(Record):
    """What people type. An unknown name is an error, because ignoring it would hide a typo."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)
    removed: ClassVar[Mapping[str, str]] = {}
    """Names that a release took, each with what to do now."""

    @model_validator(mode="before")
    @classmethod
    def _known_names(cls, values: object) -> object:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for name in values if isinstance(values, dict) else ():
            if name in cls.removed:
                raise ValueError(f"'{name}' is no longer a setting. {cls.removed[name]}")
            if name not in known:
                raise ValueError(f"'{name}' is unknown. {suggestion(name.lower(), known)}")
        return values


def explain(error: ErrorDetails) -> str:
    """One of pydantic's errors, in our words."""
    if error["type"] == "json_invalid" or isinstance(error["input"], bytes):
        return "the text is not JSON, or was not sent as application/json."
    place = ".".join(map(str, error["loc"]))
    if error["type"] == "value_error":
        return f"{place}{': ' * bool(place)}{error['msg'].removeprefix('Value error, ')}"
    kind = _KINDS.get(error["type"].partition("_")[0])
    mistake = _MISTAKES.get(error["type"], f"must be {kind}" if kind else "has a value that cannot be used")
    return f"{place or 'it'} {mistake.format_map(error.get('ctx', {}))}."


def validated(model: type[Model], values: object, source: str) -> Model:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise InvalidInput("\n".join(f"{source} {explain(each)}" for each in error.errors())) from error

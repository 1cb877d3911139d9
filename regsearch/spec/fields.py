"""The types of value that study and runner files share, and filling a record with them."""

import math
import re
from collections.abc import Mapping
from datetime import timedelta
from numbers import Real
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, Field, ValidationError, WithJsonSchema

from regsearch.errors import did_you_mean
from regsearch.spec.faults import Faults, Key, shown

R = TypeVar("R", bound=BaseModel)

_SECONDS = {
    spelling: seconds
    for seconds, spellings in {
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
    }.items()
    for spelling in spellings.split()
}
_DURATION_PART = re.compile(r"(\d+(?:\.\d*)?|\.\d+)\s*([a-z]+)\s*")


def is_off(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value.lower() == "off")


def as_number(value: Any) -> Any:
    """The number that a quoted number stands for. Any other value comes back as it is."""
    if isinstance(value, str):
        for kind in (int, float):
            try:
                return kind(value)
            except ValueError:
                continue
    return value


def is_number(value: Any) -> bool:
    """Whether this is a finite number. In Python, true is an integer; in a study file it isn't."""
    is_real = isinstance(value, Real) and not isinstance(value, bool)
    return is_real and bool(abs(value) < 1e300)


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("a number")
    return value


def _seconds(value: Any) -> float | None:
    if is_off(value):
        return None
    value = value.total_seconds() if isinstance(value, timedelta) else as_number(value)
    if isinstance(value, str) and len(value) < 100:
        text = value.lower().strip()
        parts = _DURATION_PART.findall(text)
        if not _DURATION_PART.sub("", text):
            value = sum(float(count) * _SECONDS.get(unit, math.nan) for count, unit in parts)
    if not is_number(value) or value <= 0:
        raise ValueError("a time above zero, such as 90 (seconds), 10m, 2h or 1h30m")
    return float(value)


def _names(value: Any) -> Any:
    return () if value is None else (value,) if isinstance(value, str | int | float) else value


Number = BeforeValidator(_not_boolean)
Count = Annotated[int, Field(ge=1), Number]
Duration = Annotated[
    float | None,
    BeforeValidator(_seconds),
    WithJsonSchema({"type": ["number", "string", "null"], "exclusiveMinimum": 0}),
]
Names = Annotated[
    tuple[str, ...],
    BeforeValidator(_names),
    WithJsonSchema({"type": ["array", "string", "null"], "items": {"type": ["string", "number"]}}),
]


def section(raw: Any, key: Key, faults: Faults) -> dict[Any, Any]:
    """The mapping at this key. One whose lines are all commented out is empty."""
    if raw is not None and not isinstance(raw, Mapping):
        faults.add(key, f"must be a mapping of `key: value`; got {shown(raw)}.")
    return dict(raw) if isinstance(raw, Mapping) else {}


def fill(
    record: type[R], raw: dict[Any, Any], key: Key, faults: Faults, homes: Mapping[str, str] = {}
) -> R:
    """The record, with each wrong value noted and left at its default so that checks can go on."""
    given = {name: value for name, value in raw.items() if name in record.model_fields}
    for name in raw:
        if name not in given:
            faults.unknown((*key, name), record.model_fields, homes)
    try:
        return record.model_validate(given)
    except ValidationError as error:
        for name in dict.fromkeys(str(detail["loc"][0]) for detail in error.errors()):
            details = [detail for detail in error.errors() if detail["loc"][0] == name]
            faults.add((*key, name), _explain(details))
            given.pop(name, None)
    try:
        return record.model_validate(given)
    except ValidationError:
        required = [name for name, field in record.model_fields.items() if field.is_required()]
        return record.model_construct(**dict.fromkeys(required) | given)


def _explain(details: list[Any]) -> str:
    """Pydantic's complaints about one value, one for each form that it may take, as a sentence."""
    if details[0]["type"] == "missing":
        return "is required."
    rules, choices = [], []
    for detail in details:
        rule = detail["msg"].removeprefix("Value error, ")
        if detail["type"] == "literal_error":
            choices += re.findall(r"'([^']+)'", rule)
        elif detail["type"] != "value_error":
            rule = rule.partition(", ")[0]
        rules.append(rule.removeprefix("Input should be ").replace("a valid tuple", "a list"))
    value = details[0]["input"]
    hint = did_you_mean(value, choices) if isinstance(value, str) else ""
    rule = " or ".join(dict.fromkeys(rules))
    return f"{rule if rule[0].isupper() else f'must be {rule}'}; got {shown(value)}.{hint}"

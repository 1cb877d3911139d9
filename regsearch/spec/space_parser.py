"""Turning a study file's `search` into a space of records, and back."""

import math
from collections.abc import Mapping
from typing import Any

from regsearch.knobs import ARGUMENTS, KNOBS, Knob, ModelKind
from regsearch.spec.faults import Faults, Key, shown
from regsearch.spec.fields import as_number, is_number, section
from regsearch.spec.settings import (
    TRAIN,
    can_be_off,
    model_key_fault,
    not_a_knob,
    settle,
    train_key_fault,
)
from regsearch.spec.space import Choice, Fixed, OneOf, Range, Space

RANGE_KEYS = ("low", "high", "log", "step", "optional", "type")
MOST_CHOICES = 1000
_RANGE_SYNONYMS = {"min": "low", "max": "high"}

Leaf = Fixed | Choice | Range


class SpaceParser:
    """Reads `search`. With a built-in model named, `model.X` is checked against its arguments."""

    def __init__(self, faults: Faults, built_in: ModelKind | None = None) -> None:
        self.faults = faults
        self.built_in = built_in
        # Where each searched name was written, whether or not its dimension was right.
        self.keys: dict[str, Key] = {}

    def space(self, raw: Any) -> Space:
        space: Space = {}
        for name, form in section(raw, ("search",), self.faults).items():
            key = ("search", name)
            if isinstance(form, Mapping) and "one_of" in form:
                space[str(name)] = self._one_of(form, key)
            else:
                space.update(self._entry(form, key))
        return space

    def _one_of(self, form: Mapping[Any, Any], key: Key) -> OneOf:
        for name in form:
            if name != "one_of":
                self.faults.add((*key, name), "can't stand beside one_of; put it in an option.")
        inner = (*key, "one_of")
        forms = section(form["one_of"], inner, self.faults)
        if len(forms) < 2:
            self.faults.add(inner, "needs at least two knobs to choose between.")
        options: dict[str, Leaf] = {}
        for name, option in forms.items():
            options.update(self._entry(option, (*inner, name), can_be_skipped=True))
        if key[-1] in KNOBS or "." in str(key[-1]):
            self.faults.add(key, "labels a one_of, so it needs a name of its own, such as penalty.")
        return OneOf(options)

    def _entry(self, form: Any, key: Key, *, can_be_skipped: bool = False) -> dict[str, Leaf]:
        name, rule, fault = self._look_up(str(key[-1]), form)
        if not fault and name in self.keys:
            line = self.faults.place(self.keys[name]).line
            fault = f"is searched twice{f'; it is also on line {line}' if line else ''}."
        if not fault and can_be_skipped and rule and not can_be_off(rule):
            fault = "can't be off, so it can't be an option of one_of."
        if fault:
            self.faults.add(key, fault)
            return {}
        self.keys[name] = key
        leaf = self._leaf(form, key, rule)
        return {name: leaf} if leaf else {}

    def _look_up(self, name: str, form: Any) -> tuple[str, Knob | None, str | None]:
        """The key's usual spelling, the rule for its values if one is known, and any fault."""
        owner, dot, argument = name.partition(".")
        if name in KNOBS:
            return name, KNOBS[name], self.built_in and model_key_fault(name, self.built_in)
        if not dot or owner not in ("model", "data", "train") or "" in name.split("."):
            if isinstance(form, Mapping) and any(_spells_one_of(inner) for inner in form):
                return name, None, "is not a knob. For a choice between knobs, write one_of."
            return name, None, "is not a knob." if self.faults.full else not_a_knob(name)
        if owner == "train":
            first, *rest = argument.split(".")
            return name, None if rest else TRAIN.get(first), train_key_fault(first)
        if owner == "model" and self.built_in:
            rule = KNOBS.get(argument) or ARGUMENTS.get(argument)
            fault = model_key_fault(argument, self.built_in)
            return argument if argument in KNOBS else name, rule, fault
        return name, None, None

    def _leaf(self, form: Any, key: Key, rule: Knob | None) -> Leaf | None:
        form = _plain_numbers(form)
        if isinstance(form, list):
            return self._choice(form, key, rule)
        if not isinstance(form, Mapping) or "class_path" in form:
            return Fixed(self._value(form, key, rule))
        if list(form) == ["value"]:
            return Fixed(self._value(form["value"], key, rule))
        if "one_of" in form:
            self.faults.add(key, "one_of can't be nested; list all the options in one.")
        elif "choices" in form or "values" in form:
            self.faults.add(key, "write the choices as a plain list, such as [1, 2, 3].")
        else:
            return self._range(form, key, rule)
        return None

    def _value(self, value: Any, key: Key, rule: Knob | None) -> Any:
        fault = None
        if not _is_plain(value):
            fault = (
                f"must be a number, text, a list or a mapping; got {shown(value)}. "
                "Write an object as {class_path: its.dotted.Name}."
            )
        elif rule:
            value, fault = settle(rule, value)
        if fault:
            self.faults.add(key, fault)
        return value

    def _choice(self, form: list[Any], key: Key, rule: Knob | None) -> Choice | None:
        if not 0 < len(form) <= MOST_CHOICES:
            self.faults.add(key, f"must list 1 to {MOST_CHOICES:,} choices; got {len(form):,}.")
            return None
        values: list[Any] = []
        for position, item in enumerate(form):
            value = self._value(item, (*key, position), rule)
            if _is_plain(value):
                if value in values:
                    self.faults.add((*key, position), f"{shown(item)} is listed twice.")
                values.append(value)
        return Choice(tuple(values))

    def _range(self, form: Mapping[Any, Any], key: Key, rule: Knob | None) -> Range | None:
        if rule and rule.choices:
            listed = ", ".join(str(choice).lower() for choice in rule.choices)
            self.faults.add(key, f"takes a list of choices, not a range: [{listed}].")
            return None
        form = {name: as_number(value) for name, value in form.items()}
        if not self._well_formed(form, key):
            return None
        integer = _is_integer(form, rule)
        step = form.get("step")
        kind = int if integer else float
        for name, fault in _range_faults(form, rule, integer).items():
            self.faults.add((*key, name), fault)
        return Range(
            low=kind(form["low"]),
            high=kind(form["high"]),
            log=form.get("log", False),
            step=kind(step) if step else None,
            integer=integer,
            optional=form.get("optional", False),
        )

    def _well_formed(self, form: Mapping[Any, Any], key: Key) -> bool:
        """Note what is wrong with each part alone, and say whether the parts can be compared."""
        wrong = {}
        for name, value in form.items():
            if name not in RANGE_KEYS:
                self.faults.unknown((*key, name), RANGE_KEYS, _RANGE_SYNONYMS)
            elif name in ("log", "optional") and not isinstance(value, bool):
                wrong[name] = f"must be true or false; got {shown(value)}."
            elif name == "type" and not (isinstance(value, str) and value in ("int", "float")):
                wrong[name] = f"must be int or float; got {shown(value)}."
            elif name in ("low", "high", "step") and not is_number(value):
                wrong[name] = f"must be a number; got {shown(value)}."
        missing = [name for name in ("low", "high") if name not in form]
        if all(name in RANGE_KEYS for name in form):
            wrong |= dict.fromkeys(missing, "is required in a range.")
        for name, fault in wrong.items():
            self.faults.add((*key, name), fault)
        return not wrong and not missing


def _is_integer(form: Mapping[str, Any], rule: Knob | None) -> bool:
    if rule and rule.kind in (int, float):
        return rule.kind is int
    if "type" in form:
        return bool(form["type"] == "int")
    written = [form[name] for name in ("low", "high", "step") if name in form]
    # Whoever writes {low: 0, high: 1} means a share, not a choice of two.
    return all(isinstance(value, int) for value in written) and written != [0, 1]


def _range_faults(form: Mapping[str, Any], rule: Knob | None, integer: bool) -> dict[str, str]:
    low, high, step = form["low"], form["high"], form.get("step")
    faults = {}
    if low >= high:
        faults["low"] = f"must be below high; got {low:g} and {high:g}."
    elif form.get("log") and low <= 0:
        faults["low"] = (
            f"must be above 0 on a log scale; got {low:g}. To try it off too, add optional: true."
        )
    elif step is not None and step > 0:
        steps = (high - low) / step
        if not math.isfinite(steps) or not math.isclose(steps, round(steps), rel_tol=1e-9):
            faults["step"] = f"must lead from {low:g} to {high:g} in whole steps; got {step:g}."
    if step is not None and step <= 0:
        faults["step"] = f"must be above 0; got {step:g}."
    elif step is not None and form.get("log") and not (integer and step == 1):
        faults["step"] = "can't be used with log; list the values instead."
    for name in ("low", "high", "step"):
        if integer and name in form and form[name] != int(form[name]):
            faults[name] = f"must be a whole number; got {form[name]:g}."
        elif rule and name != "step" and (fault := settle(rule, form[name])[1]):
            faults[name] = fault
    if rule and form.get("optional") and not can_be_off(rule):
        faults["optional"] = f"{rule.name} can't be off."
    if "type" in form and (form["type"] == "int") != integer:
        faults["type"] = f"must be {'int' if integer else 'float'} here."
    return faults


def _spells_one_of(name: Any) -> bool:
    return "".join(filter(str.isalpha, str(name).lower())) == "oneof"


def _plain_numbers(value: Any) -> Any:
    """Lists and built-in numbers in place of the tuples, ranges and arrays that Python code has."""
    if hasattr(value, "tolist") and not isinstance(value, type):
        return value.tolist()
    if isinstance(value, Mapping):
        return {name: _plain_numbers(item) for name, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain_numbers(item) for item in value[: MOST_CHOICES * 100]]
    return value


def _is_plain(value: Any) -> bool:
    """Whether the value survives JSON, as every trial's params must."""
    if isinstance(value, Mapping):
        return all(isinstance(name, str) and _is_plain(item) for name, item in value.items())
    if isinstance(value, list):
        return all(_is_plain(item) for item in value)
    return value is None or (isinstance(value, str | int | float) and value == value)


def write_space(space: Space) -> dict[str, Any]:
    return {name: _write(name, dimension) for name, dimension in space.items()}


def _write(name: str, dimension: Leaf | OneOf) -> Any:
    match dimension:
        case OneOf(options):
            return {"one_of": write_space(dict(options))}
        case Choice(values):
            return _plain_numbers(values)
        case Fixed(value):
            value = _plain_numbers(value)
            return {"value": value} if isinstance(value, list | dict) else value
    kind = int if dimension.integer else float
    form: dict[str, Any] = {"low": kind(dimension.low), "high": kind(dimension.high)}
    if dimension.step is not None:
        form["step"] = kind(dimension.step)
    form |= {flag: True for flag in ("log", "optional") if getattr(dimension, flag)}
    if dimension.integer and not _is_integer(form, KNOBS.get(name)):
        form["type"] = "int"
    return form

"""The study file's JSON Schema, for editors: `python -m regsearch.spec.schema`."""

import json
import math
from numbers import Real
from typing import Any

from regsearch.knobs import ARGUMENTS, KNOBS, Knob
from regsearch.spec.settings import MODEL_NAMES, TRAIN, can_be_off
from regsearch.spec.study import (
    BUILTIN_DATA,
    Budget,
    DataSpec,
    Import,
    Layers,
    Objective,
    Record,
    SplitSpec,
    StudySpec,
    TrainSpec,
)
from regsearch.spec.study_parser import PRUNERS, SAMPLERS

Schema = dict[str, Any]

_TEXT: Schema = {"type": "string"}
_OFF: Schema = {"enum": ["off", None]}


def _ref(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


def _either(*forms: Schema) -> Schema:
    return {"anyOf": list(forms)}


def _mapping(properties: Schema, *required: str) -> Schema:
    schema = {"type": "object", "properties": properties, "additionalProperties": False}
    return schema | ({"required": list(required)} if required else {})


def _described(schema: Schema, description: str | None) -> Schema:
    return schema | ({"description": description} if description else {})


def _record(record: type[Record], *required: str, **forms: Schema) -> Schema:
    """The record's own fields, but for those that a study file writes in other forms."""
    generated = record.model_json_schema()["properties"]
    properties = {}
    for name, field in record.model_fields.items():
        own = {k: v for k, v in generated[name].items() if k not in ("title", "format")}
        properties[name] = _described(forms.get(name, own), field.description)
    return _mapping(properties, *required)


def _value(rule: Knob) -> Schema:
    form: Schema
    if rule.name == "precision":
        form = {"enum": [*rule.choices, *(int(bits) for bits in rule.choices if bits.isdigit())]}
    elif rule.choices:
        form = {"enum": list(rule.choices)}
    elif rule.kind in (int, float, Real):
        form = {"type": "integer" if rule.kind is int else "number", "minimum": rule.least}
        form |= {"exclusiveMaximum": rule.below} if math.isfinite(rule.below) else {}
    else:
        return {}
    return _either(form, _OFF) if can_be_off(rule) else form


def _dimension(rule: Knob) -> Schema:
    value = _value(rule)
    forms = [value, {"type": "array", "items": value, "minItems": 1, "uniqueItems": True}]
    forms += [] if rule.choices else [_ref("range")]
    return _described(_either(*forms, _mapping({"value": value}, "value")), rule.meaning)


def _definitions() -> Schema:
    number, flag = {"type": "number"}, {"type": "boolean"}
    bounds = {"low": number, "high": number, "step": number, "log": flag, "optional": flag}
    keys = {
        "type": "object",
        "properties": {name: _dimension(knob) for name, knob in KNOBS.items()},
        "patternProperties": {r"^(model|data|train)\.": {}},
    }
    return {
        "range": _mapping(bounds | {"type": {"enum": ["int", "float"]}}, "low", "high"),
        "import": _record(Import, "class_path", class_path=_TEXT),
        "knobs": keys,
    }


def _model() -> Schema:
    ours = list(MODEL_NAMES.values())
    arguments = {
        name: _described(_value(rule), rule.meaning) for name, rule in (KNOBS | ARGUMENTS).items()
    }
    return _record(Import, class_path=_either({"enum": ours}, _TEXT)) | {
        "if": {"properties": {"class_path": {"enum": ours}}},
        "then": {"properties": {"init_args": {"properties": arguments}}},
    }


def _train() -> Schema:
    properties = {name: _value(rule) for name, rule in TRAIN.items()}
    for name, field in TrainSpec.model_fields.items():
        if name in properties:
            automatic = _either(properties[name], {"enum": ["auto", None]})
            properties[name] = _described(automatic, field.description)
    return _mapping(properties)


def _search() -> Schema:
    names = _either({"enum": list(KNOBS)}, {"pattern": r"^(model|data|train)\."})
    options = {"allOf": [_ref("knobs")], "propertyNames": names, "minProperties": 2}
    labelled = {
        "properties": {name: {} for name in KNOBS},
        "patternProperties": {r"^(model|data|train)\.": {}},
        "additionalProperties": _mapping({"one_of": options}, "one_of"),
    }
    description = "What to search. Left out: the default space, less what init_args fixes."
    return _described(_either({"allOf": [_ref("knobs"), labelled]}, {"type": "null"}), description)


def study_schema() -> Schema:
    data = _record(
        DataSpec,
        builtin={"enum": list(BUILTIN_DATA)},
        class_path=_TEXT,
        split=_record(SplitSpec),
    )
    study = _record(
        StudySpec,
        "data",
        data=_either(data, _TEXT),
        model=_either(_model(), _TEXT),
        search=_search(),
        train=_train(),
        objective=_either(_TEXT, _record(Objective)),
        layers=_record(Layers),
        budget=_record(Budget),
        sampler=_either({"enum": list(SAMPLERS)}, _ref("import")),
        pruner=_either({"enum": list(PRUNERS)}, _OFF, _ref("import")),
    )
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A regsearch study",
        **study,
        "$defs": _definitions(),
    }


if __name__ == "__main__":
    print(json.dumps(study_schema(), indent=1))

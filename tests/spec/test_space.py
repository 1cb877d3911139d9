import json

import pytest

from regsearch import InputError
from regsearch.knobs import KNOBS
from regsearch.spec.space import Choice, Fixed, OneOf, Range, dump_space, parse_space

FORMS = [
    ("dropout", 0.5, Fixed(0.5)),
    ("dropout", ("off", 0), Choice((None, 0.0))),
    ("mixup", {"low": 1, "high": 2, "optional": True}, Range(1, 2, optional=True)),
    ("shift", {"low": 0, "high": 1}, Range(0, 1, integer=True)),
    ("model.width", {"low": 8, "high": 64, "log": True}, Range(8, 64, log=True, integer=True)),
    ("model.share", {"low": 0, "high": 1}, Range(0, 1)),
    ("model.bit", {"low": 0, "high": 1, "type": "int"}, Range(0, 1, integer=True)),
    ("model.gain", {"low": 1, "high": 9, "type": "float"}, Range(1, 9)),
    ("model.gain", {"low": 1, "high": 2, "step": 0.1}, Range(1, 2, step=0.1)),
    ("model.sizes", [[8, 8], [16]], Choice(([8, 8], [16]))),
    ("model.sizes", {"value": [8, 8]}, Fixed([8, 8])),
    ("model.net", {"class_path": "a.B"}, Fixed({"class_path": "a.B"})),
    ("train.patience", ["off", 5], Choice((None, 5))),
    ("train.gradient_clip_val", {"low": 1, "high": 5}, Range(1, 5)),
    ("pick", {"one_of": {"l1": 1, "l2": [1, 2]}}, OneOf({"l1": Fixed(1), "l2": Choice((1, 2))})),
]


@pytest.mark.parametrize(("name", "form", "dimension"), FORMS)
def test_each_form_parses_and_survives_json(name, form, dimension):
    space = parse_space({name: form})
    assert space == {name: dimension}
    assert parse_space(json.loads(json.dumps(dump_space(space)))) == space


def test_every_knobs_default_range_is_legal():
    assert parse_space({name: knob.search for name, knob in KNOBS.items()}).keys() == KNOBS.keys()


@pytest.mark.parametrize(
    ("raw", "message"),
    [
        ({"lr": 1}, "'model.lr'"),
        ({"model": {"lr": 1}}, "as one key"),
        ({"l1": []}, "1 to 1,000 choices"),
        ({"l1": [1, 1.0]}, "listed twice"),
        ({"l1": float("nan")}, "must be a number"),
        ({"l1": {"low": 1, "high": 1}}, "below high"),
        ({"l1": {"low": 1}}, "high: is required"),
        ({"l1": {"low": 1, "hihg": 2}}, "'high'"),
        ({"l1": {"low": 1, "high": 2, "log": "no"}}, "true or false"),
        ({"l1": {"low": 1, "high": 2, "step": 0.3}}, "whole steps"),
        ({"l1": {"low": 1, "high": 2, "step": 0.5, "log": True}}, "with log"),
        ({"l1": {"low": 1, "high": 2, "type": "int"}}, "must be float"),
        ({"dropout": {"low": 0, "high": 1}}, "below 1"),
        ({"shift": {"low": 0, "high": 2.5}}, "whole number"),
        ({"norm": {"low": 0, "high": 1}}, "not a range"),
        ({"model.act": [print]}, "class_path"),
        ({"pick": {"oneOf": {}}}, "write one_of"),
        ({"pick": {"one_of": {"l1": 1}}}, "at least two"),
        ({"l1": 1, "pick": {"one_of": {"l1": 1, "l2": 1}}}, "searched twice"),
        ({"dropout": {"one_of": {"l1": 1, "l2": 1}}}, "name of its own"),
    ],
)
def test_mistakes(raw, message):
    with pytest.raises(InputError, match=message):
        parse_space(raw)

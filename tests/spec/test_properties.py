"""Any input gives a valid study or an InputError."""

import json
from contextlib import suppress
from copy import deepcopy

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from regsearch import InputError
from regsearch.knobs import ARGUMENTS, KNOBS
from regsearch.spec.dump import dump_study, restore_study
from regsearch.spec.load import load_runner, load_study
from regsearch.spec.runner import ClusterSpec, RunnerSpec
from regsearch.spec.settings import TRAIN
from regsearch.spec.space import Range, dump_space, parse_space
from regsearch.spec.space_parser import RANGE_KEYS
from regsearch.spec.study import DataSpec, StudySpec

quick = settings(
    max_examples=150,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)

STUDY = {
    "data": {"builtin": "iris", "split": {"folds": 2}},
    "model": {"init_args": {"width": 8}},
    "search": {"dropout": {"low": 0, "high": 0.5}, "pick": {"one_of": {"l1": [0, 1], "l2": 1}}},
    "train": {"max_epochs": 2, "callbacks": [{"class_path": "a.B", "init_args": {}}]},
    "objective": {"metric": "val_loss"},
    "budget": {"trials": 2, "timeout": 9},
    "pruner": {"class_path": "a.B"},
}
SEARCHABLE = [*KNOBS, "model.lr", "model.a.b", "data.a", "train.patience", "train.callbacks.0.a"]
WORDS = [
    *(*StudySpec.model_fields, *DataSpec.model_fields, *RunnerSpec.model_fields),
    *(*ClusterSpec.model_fields, *SEARCHABLE, *ARGUMENTS, *TRAIN, *RANGE_KEYS),
    *("one_of", "value", "partial", "direction", "off", "auto", "grid", "int", "a.B", "1e400"),
]
words = st.sampled_from(WORDS)
numbers = st.integers(-1, 3) | st.floats(0, 1) | st.floats(allow_nan=False) | st.integers()
scalars = st.none() | st.booleans() | numbers | words | st.text(max_size=4)
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words | scalars, inner, max_size=3),
    max_leaves=5,
)


def containers(node):
    if isinstance(node, dict | list):
        yield node
        for item in node.values() if isinstance(node, dict) else node:
            yield from containers(item)


def check(source, overrides=()):
    try:
        spec = load_study(source, overrides)
    except InputError:
        return
    dumped = json.loads(json.dumps(dump_study(spec)))
    assert dump_study(restore_study(dumped)) == dumped


@quick
@given(st.data())
def test_any_change_to_a_study(data):
    study = deepcopy(STUDY)
    for _ in range(data.draw(st.integers(1, 2))):
        found = list(containers(study))
        node = found[data.draw(st.integers(0, len(found) - 1))]
        if isinstance(node, dict):
            node[data.draw(st.sampled_from([*node, "x"]) | words)] = data.draw(values)
        else:
            node.append(data.draw(values))
    check(study)


@quick
@given(st.sampled_from(list(StudySpec.model_fields)), st.lists(words, max_size=2), values)
def test_any_override(section, keys, value):
    check(STUDY, [f"{'.'.join([section, *keys])}={json.dumps(value)}"])


@quick
@given(
    st.integers(0, 400), st.text("\t\n\r :-?,[]{}#&*!|>'\"%@`\\<a1.é“\0", min_size=1, max_size=5)
)
def test_any_slip_in_the_text(write, position, slip):
    text = "\n".join(f"{key}: {json.dumps(value)}" for key, value in STUDY.items())
    check(write((text[:position] + slip + text[position:]).encode()))


@quick
@given(st.dictionaries(st.sampled_from(list(RunnerSpec.model_fields)), values, max_size=2))
def test_any_runner(raw):
    with suppress(InputError):
        load_runner(raw)


@quick
@given(
    st.sampled_from(SEARCHABLE),
    st.fixed_dictionaries(
        {"low": numbers, "high": numbers},
        optional={"step": numbers, "log": st.booleans(), "type": st.sampled_from(["int", "float"])},
    ),
)
def test_any_range_that_parses_can_be_sampled(name, form):
    try:
        space = parse_space({name: form})
    except InputError:
        return
    found = space[name]
    assert isinstance(found, Range)
    assert found.low < found.high and (found.low > 0 or not found.log)
    assert name not in KNOBS or not (KNOBS[name].fault(found.low) or KNOBS[name].fault(found.high))
    assert parse_space(dump_space(space)) == space

import json

import optuna
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import regsearch
from regsearch.search.ledger import Ledger
from regsearch.search.sampling import count_points, draw, grid_point
from regsearch.spec.load import load_study
from regsearch.spec.space import parse_space

DISCRETE = {
    "dropout": {"low": 0, "high": 0.3, "step": 0.1, "optional": True},
    "penalty": {"one_of": {"l1": [1e-4, 1e-3], "l2": 0.01}},
    "max_norm": 3,
}


def ledger_of(folder, search, **study):
    spec = load_study({"data": {"builtin": "iris"}, "search": search} | study)
    return Ledger(folder / "journal", spec, spec.search, optuna.pruners.NopPruner())


def finish(ledger, record, value=1.0):
    ledger.tell(record.number, "complete", value=value, curves={"val_loss": [value]})


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    low=st.floats(1e-9, 1e3),
    span=st.floats(1e-3, 1e6),
    log=st.booleans(),
    optional=st.booleans(),
    integer=st.booleans(),
)
def test_every_value_lies_in_its_range(low, span, log, optional, integer):
    low, high = (int(low) + 1, int(low + span) + 2) if integer else (low, low + span)
    form = {"low": low, "high": high, "log": log, "optional": optional}
    space = parse_space({"model.x": form | {"type": "int" if integer else "float"}})
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    for _ in range(5):
        value = draw(space, study.ask())["model.x"]
        assert optional if value is None else low <= value <= high
        assert value is None or isinstance(value, int) == integer


def test_a_grid_holds_each_setting_once_with_no_helper_keys():
    space = parse_space(DISCRETE)
    points = [draw(space, optuna.trial.FixedTrial(grid_point(space, i))) for i in range(15)]
    assert count_points(space) == len({json.dumps(point) for point in points}) == 15
    assert {point["dropout"] for point in points} == {None, 0, 0.1, 0.2, 0.3}
    assert all(set(point) == {"dropout", "l1", "l2", "max_norm"} for point in points)
    assert all((point["l1"] is None) != (point["l2"] is None) for point in points)


@pytest.mark.parametrize("sampler", ["tpe", "random", "grid"])
def test_no_trial_repeats_another_across_waves_and_resumes(tmp_path, sampler):
    for _ in range(3):
        ledger = ledger_of(tmp_path, DISCRETE, sampler=sampler)
        for record in ledger.ask(5):
            finish(ledger, record, record.number)
    assert len({json.dumps(record.params) for record in ledger.records}) == 15
    for trial, record in zip(ledger.frozen, ledger.records, strict=True):
        assert trial.params.get("dropout") == pytest.approx(record.params["dropout"])


@pytest.mark.parametrize(
    "sampler", ["tpe", {"class_path": "optuna.samplers.RandomSampler", "init_args": {"seed": 1}}]
)
def test_a_resumed_seeded_study_draws_new_values(tmp_path, sampler):
    for _ in range(2):
        ledger = ledger_of(tmp_path, {"dropout": {"low": 0, "high": 0.5}}, sampler=sampler)
        for record in ledger.ask(3):
            finish(ledger, record)
    assert len({record.params["dropout"] for record in ledger.records}) == 6


def test_the_sampler_learns_in_waves_that_a_region_diverges(tmp_path):
    ledger = ledger_of(tmp_path, {"dropout": {"low": 0, "high": 0.9}})
    for _ in range(5):
        wave = ledger.ask(12)
        for record in wave:
            if (rate := record.params["dropout"]) > 0.3:
                # A fine start, and then NaN.
                curves = {"val_loss": [0.001, None]}
                ledger.tell(record.number, "pruned", ending="diverged", curves=curves)
            else:
                finish(ledger, record, 1 + abs(rate - 0.1))
    assert sum(record.params["dropout"] > 0.3 for record in wave) <= 3
    assert not any(t.intermediate_values for t in ledger.frozen if t.state.name == "PRUNED")


def test_an_exhaustive_sampler_ends_the_study(tmp_path):
    sampler = {"class_path": "optuna.samplers.BruteForceSampler"}
    ledger = ledger_of(tmp_path, {"norm": ["none", "batch"]}, sampler=sampler)
    for _ in range(2):
        finish(ledger, *ledger.ask(1))
    assert ledger.exhausted


def test_suggest_gives_knobs_for_the_callback():
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    drawn = [regsearch.suggest(study.ask()) for _ in range(10)]
    assert {knobs["dropout"] is None for knobs in drawn} == {False, True}
    assert regsearch.suggest(study.ask(), {"l2": [0.1]}) == {"l2": 0.1}
    with pytest.raises(regsearch.InputError, match="dropout"):
        regsearch.suggest(study.ask(), {"dropot": 0.1})

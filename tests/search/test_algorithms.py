"""Optuna's samplers and pruners, with a plain Optuna study as the reference."""

import json
import sys

import optuna
import pytest
from optuna import pruners, samplers

from regsearch.errors import InputError
from regsearch.results.journal import open_study
from regsearch.search.algorithms import check_algorithms, make_pruner
from regsearch.search.ledger import Ledger
from regsearch.search.sampling import draw
from regsearch.spec.load import load_study
from tests.search.test_sampling import DISCRETE, finish

pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")

RANGES = {"dropout": {"low": 0, "high": 0.5}, "l2": {"low": 0, "high": 0.1}}
CHOICES = {"dropout": [0.1, 0.2, 0.3], "l2": [0.0, 0.1]}
STEPS = 9


def named(kind, **arguments):
    return {"class_path": kind, "init_args": arguments}


def spec_of(search, **study):
    return load_study({"data": {"builtin": "iris"}, "search": search, "pruner": "none"} | study)


def reopen(folder, spec):
    return Ledger(folder / "journal", spec, spec.search, make_pruner(spec, steps=STEPS))


def curve_of(params):
    return [(params["dropout"] - 0.2) ** 2 + params["l2"] + 1 / s for s in range(1, STEPS + 1)]


def train(ledger, record, first=1, last=STEPS):
    for step in range(first, last + 1):
        curves = {"val_loss": curve_of(record.params)[:step]}
        ledger.show(record.number, curves)
        if ledger.should_prune(record.number):
            return ledger.tell(record.number, "pruned", curves=curves)
    if last == STEPS:
        ledger.tell(record.number, "complete", value=curves["val_loss"][-1], curves=curves)


def ours(folder, spec, runs):
    """Each run is a new process's view of the journal."""
    for trials in runs:
        ledger = reopen(folder, spec)
        for _ in range(trials):
            train(ledger, *ledger.ask(1))
    return outcomes(open_study(folder / "journal"))


def optunas(spec, sampler, pruner, trials):
    def objective(trial):
        for step, value in enumerate(curve_of(draw(spec.search, trial)), 1):
            trial.report(value, step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return value

    study = optuna.create_study(study_name="iris", sampler=sampler, pruner=pruner)
    study.optimize(objective, trials)
    return outcomes(study)


def outcomes(study):
    return [(t.params, t.state, t.last_step, t.system_attrs) for t in study.trials]


@pytest.mark.parametrize("search", [RANGES, CHOICES], ids=["ranges", "choices"])
@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        (samplers.TPESampler, {}),
        (samplers.RandomSampler, {}),
        (samplers.QMCSampler, {}),
        (samplers.NSGAIISampler, {"population_size": 4}),
    ],
)
def test_a_sampler_draws_what_it_does_in_optuna(tmp_path, kind, arguments, search):
    spec = spec_of(search, sampler=named(kind, seed=3, **arguments))
    expected = optunas(spec, kind(seed=3, **arguments), pruners.NopPruner(), 14)
    assert ours(tmp_path, spec, [14]) == expected


@pytest.mark.parametrize("arguments", [{}, {"scramble": True}, {"qmc_type": "halton", "seed": 5}])
def test_a_quasi_random_sequence_goes_on_after_a_resume(tmp_path_factory, arguments):
    spec = spec_of(RANGES, sampler=named(samplers.QMCSampler, **arguments))
    resumed, whole = (ours(tmp_path_factory.mktemp("qmc"), spec, n) for n in ([4, 3, 2], [9]))
    assert resumed == whole and len({json.dumps(trial[0]) for trial in whole}) == 9


def test_a_genetic_sampler_keeps_its_generations_and_parents(tmp_path):
    spec = spec_of(RANGES, sampler=named(samplers.NSGAIISampler, population_size=3))
    generations = [trial[3]["NSGAIISampler:generation"] for trial in ours(tmp_path, spec, [4, 4])]
    assert generations == [0, 0, 0, 1, 1, 1, 2, 2]
    assert len(reopen(tmp_path, spec).memory.get_study_system_attrs(0)) == 2


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        (pruners.HyperbandPruner, {"max_resource": STEPS}),
        (pruners.SuccessiveHalvingPruner, {"min_resource": 1, "reduction_factor": 2}),
        (pruners.MedianPruner, {}),
        (pruners.ThresholdPruner, {"upper": 0.3, "n_warmup_steps": 4}),
    ],
)
def test_a_pruner_prunes_what_it_does_in_optuna_across_resumes(tmp_path, kind, arguments):
    sampler = named(samplers.QMCSampler, seed=0)
    spec = spec_of(RANGES, sampler=sampler, pruner=named(kind, **arguments))
    expected = optunas(spec, samplers.QMCSampler(seed=0), kind(**arguments), 16)
    assert {state.name for _, state, _, _ in expected} == {"COMPLETE", "PRUNED"}
    ours(tmp_path, spec, [6])
    renamed = spec.model_copy(update={"name": "renamed"})
    assert ours(tmp_path, renamed, [1] * 10) == expected


def test_a_trial_that_was_killed_keeps_the_rungs_that_it_passed(tmp_path):
    spec = spec_of(RANGES, pruner=named(pruners.SuccessiveHalvingPruner, min_resource=1))
    ledger = reopen(tmp_path, spec)
    train(ledger, *ledger.ask(1), last=5)
    ledger = reopen(tmp_path, spec)
    (record,) = ledger.ask(1)
    train(ledger, record, first=6)
    curve = curve_of(record.params)
    assert ledger.frozen[0].system_attrs == {
        "completed_rung_0": curve[0],
        "completed_rung_1": curve[3],
    }


@pytest.mark.parametrize("wave", [1, 4, 50])
@pytest.mark.parametrize(
    ("search", "sampler", "points"),
    [
        (RANGES, named(samplers.GridSampler, search_space=CHOICES), 6),
        (DISCRETE, named(samplers.BruteForceSampler), 15),
        (DISCRETE, named(samplers.BruteForceSampler, seed=1, avoid_premature_stop=True), 15),
    ],
)
def test_an_exhaustive_sampler_tries_each_point_once_and_stops(
    tmp_path, search, sampler, points, wave
):
    spec = spec_of(search, sampler=sampler)
    check_algorithms(spec, spec.search, steps=STEPS)
    # Every run is killed with up to two trials under way, unless it has no others.
    while records := (ledger := reopen(tmp_path, spec)).ask(wave):
        for record in records[:-2] or records:
            finish(ledger, record)
    assert ledger.exhausted and ledger.counts == {"complete": points}
    assert len({json.dumps(record.params) for record in ledger.records}) == points
    if search is RANGES:
        assert all(r.params[key] in CHOICES[key] for r in ledger.records for key in CHOICES)
    assert reopen(tmp_path, spec_of(search, sampler="random")).ask(1)


class OnlyPlainRanges(samplers.RandomSampler):
    """As CMA-ES, which needs a package, models only the ranges that every trial has."""

    def infer_relative_search_space(self, study, trial):
        shared = optuna.search_space.intersection_search_space(study.trials)
        return {key: each for key, each in shared.items() if hasattr(each, "low")}

    def sample_relative(self, study, trial, search_space):
        return {key: each.low for key, each in search_space.items()}


class NeedsAPackage(pruners.BasePruner):
    def prune(self, study, trial):
        if trial.number:
            import no_such_package.part  # noqa: F401
        return False


OPTIONAL = {"dropout": {"low": 0, "high": 0.5, "optional": True}, "l2": [0.0, 0.1]}


@pytest.mark.parametrize(
    ("search", "study", "message"),
    [
        (RANGES, {"sampler": named(samplers.CmaEsSampler)}, "pip install cmaes"),
        (CHOICES, {"sampler": named(samplers.CmaEsSampler)}, "pip install cmaes"),
        (RANGES, {"sampler": named(samplers.CmaEsSampler, n_startup_trials=50)}, "install cmaes"),
        (RANGES, {"pruner": named(NeedsAPackage)}, "pruner: .* pip install no_such_package$"),
        (OPTIONAL, {"sampler": named(OnlyPlainRanges)}, "would draw them all at random"),
        (RANGES, {"sampler": named(samplers.BruteForceSampler)}, "step must be given"),
        (RANGES, {"sampler": named(samplers.GridSampler, search_space={"l2": [0]})}, "dropout"),
        (
            RANGES,
            {"sampler": named(samplers.GridSampler, search_space=CHOICES | {"l2": [0, 0.7]})},
            r"0\.7 of parameter 'l2'",
        ),
    ],
)
def test_what_would_fail_or_draw_at_random_is_refused(monkeypatch, search, study, message):
    monkeypatch.setitem(sys.modules, "cmaes", None)
    spec = spec_of(search, **study)
    with pytest.raises(InputError, match=message):
        check_algorithms(spec, spec.search, steps=STEPS)


@pytest.mark.parametrize("kind", [samplers.TPESampler, samplers.QMCSampler, samplers.NSGAIISampler])
def test_samplers_that_take_any_space_pass_the_check(kind):
    spec = spec_of(OPTIONAL, sampler=named(kind), pruner=named(pruners.HyperbandPruner))
    check_algorithms(spec, spec.search, steps=STEPS)

"""Samplers and pruners named by class, in whole studies of stacks."""

import pytest

from regsearch.errors import StudyError
from tests.faults import saboteur

STACKED = {"data": {"builtin": "iris"}, "model": {"class_path": "regsearch.MLP"}}


def test_a_grid_sampler_ends_the_search_at_its_last_point(bench):
    grid = {"dropout": [0.1, 0.2, 0.3], "l2": [0.01, 0.02]}
    sampler = {"class_path": "optuna.samplers.GridSampler", "init_args": {"search_space": grid}}
    bench.settings |= STACKED | {"sampler": sampler}
    bench.run(1)
    for _ in range(2):
        bench.run(20)
    bench.audit(6)
    assert all(t.params[key] in grid[key] for t in bench.finished.values() for key in grid)
    assert "The sampler has no more settings to try after 6." in bench.said
    # No wave is larger than what the sampler has heard of.
    assert [len(stack) for stack in saboteur.attempts(bench.path)] == [1, 1, 2, 2]


def test_the_median_pruner_has_finished_trials_to_go_by_under_any_sampler(bench):
    bench.settings |= STACKED
    assert bench.run(20, pruner="median").trials.pruned


def test_a_pruner_that_stops_every_trial_is_named_as_the_cause(bench):
    pruner = {"class_path": "optuna.pruners.ThresholdPruner", "init_args": {"upper": 0.0}}
    with pytest.raises(StudyError, match="Choose a milder pruner"):
        bench.run(2, pruner=pruner)

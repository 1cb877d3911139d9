"""Trials that raise, diverge or run out of memory, and workers that die or hang."""

import pytest

from benchmarks.audit import client_of, trial_runs
from regsearch.errors import StudyError
from regsearch.tracking.entries import ERROR
from tests.faults import saboteur

STACKED = {
    "data": {"builtin": "iris", "split": {"folds": 1}},
    "model": {"class_path": "regsearch.MLP", "init_args": {"width": 8}},
}


def failures(bench):
    return {number: trial.error for number, trial in bench.finished.items() if trial.error}


def test_a_trial_that_raises_fails_alone_and_states_can_be_told_apart(bench):
    bench.order({"1": ["raise"], "2": ["raise"], "4": ["raise"]})
    summary = bench.run(16)

    bench.audit(16)
    assert list(failures(bench)) == [1, 2, 4]
    assert summary.trials.pruned and summary.trials.complete
    runs = trial_runs(bench.folder)
    assert len({run.info.status for run in runs}) == 3
    assert "Traceback" in runs[4].data.tags[ERROR] and "sabotage" in runs[4].data.tags[ERROR]


@pytest.mark.parametrize("trials", [3, 8])
def test_the_same_error_stops_the_study_and_costs_nothing_once_fixed(bench, trials):
    bench.order({"*": ["raise"]})
    with pytest.raises(StudyError, match=r"(?s)3 trials running.*ValueError: sabotage"):
        bench.run(trials)
    assert bench.states == ["FAIL"] * 3
    parent = client_of(bench.workspace).get_run(bench.folder.read_summary().run_id)
    assert parent.info.status == "FAILED"

    bench.order({})
    assert bench.run(trials).trials.failed == 0
    bench.audit(trials)


def test_an_error_that_begins_midway_keeps_what_came_before(bench):
    bench.order({"0": [""], "*": ["raise"]})
    with pytest.raises(StudyError, match="failed alike"):
        bench.run(6)
    assert bench.folder.best.exists()
    bench.order({})
    assert bench.run(6).trials.failed == 3
    bench.audit(6)


def test_a_study_in_which_all_diverged_ends_and_may_be_changed(bench):
    bench.order({"*": ["diverge"]})
    with pytest.raises(StudyError, match="No trial completed"):
        bench.run(None, budget={"timeout": 0.01})
    bench.order({})
    bench.run(2, search={"dropout": {"low": 0, "high": 0.1}})
    bench.audit(2)


def test_a_worker_that_dies_or_hangs_is_replaced_and_its_trial_tried_once_more(bench):
    bench.runner["trial_timeout"] = 2
    bench.order({"1": ["die", ""], "2": ["die"], "3": ["hang", ""]})
    bench.run(5)

    bench.audit(5)
    assert [bench.tries(number) for number in range(5)] == [1, 2, 2, 2, 1]
    assert list(failures(bench)) == [2] and "SIGKILL" in failures(bench)[2]
    assert any("trial_timeout" in line for line in bench.said)


def test_a_choice_that_breaks_its_whole_stack_does_not_stop_the_study(bench):
    grid = {"dropout": [0.1, 0.2, 0.3], "model.depth": [1, 2]}
    settings = STACKED | {"search": grid, "sampler": "grid"}
    bench.run(6, **settings, name="rehearsal")
    doomed = saboteur.attempts(bench.path)[0]
    bench.order({name: ["raise"] for name in doomed})
    assert sorted(map(int, doomed)) != list(range(3))
    assert bench.run(6, **settings).trials.failed == 3


def test_in_a_real_stack_one_member_fails_alone_and_memory_makes_stacks_smaller(bench):
    bench.order({"*": ["memory-over-3"], "2": ["raise"], "7": ["memory"]})
    bench.run(12, **STACKED, target=saboteur.REAL)

    bench.audit(12)
    assert list(failures(bench)) == [2, 7]
    assert "sabotage" in failures(bench)[2] and "allocate memory" in failures(bench)[7]
    assert len(saboteur.attempts(bench.path)[0]) == 12

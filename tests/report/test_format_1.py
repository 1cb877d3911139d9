"""Each file in format-1 is the result.json of a user's module, as that format saved it."""

import json
from pathlib import Path

import pytest

from regsearch.report.verdict import standing, verdict_lines
from regsearch.results.summary import Summary

SAVED = Path(__file__).with_name("format-1")
IRIS = Path(__file__).parents[1] / "formats" / "format-1" / "result.json"


def opened(name):
    found = Summary.model_validate_json((SAVED / f"{name}.json").read_bytes())
    return found, "\n".join(verdict_lines(found))


def holds(new, old):
    if isinstance(old, dict):
        return all(holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return all(holds(*pair) for pair in zip(new, old, strict=True))
    return new == old


@pytest.mark.parametrize("file", [*sorted(SAVED.glob("*.json")), IRIS], ids=lambda file: file.stem)
def test_every_saved_value_is_kept(file):
    old = json.loads(file.read_bytes())
    found = Summary.model_validate(old)
    assert holds(json.loads(found.model_dump_json()), old | {"format": 2})
    assert Summary.model_validate_json(found.model_dump_json()) == found


def test_an_interval_over_seeds_is_told_as_the_difference_that_it_was():
    found, text = opened("blown-up-baseline")
    assert found.verdict.high > 3
    assert "test loss is 9.1 better with these settings" in text
    assert "(0.693 against 9.83; 95% interval 20 worse to 39 better)" in text
    assert "constant guess wasn't checked" in text and "overfits" not in text


def test_a_score_near_zero_has_no_percentages():
    _, text = opened("score-near-zero")
    assert "its test r2 is" in text and "%" not in text.replace("95% interval", "")


def test_a_trial_with_every_knob_off_is_not_compared_with_itself():
    found, text = opened("every-knob-off")
    assert standing(found) == "The baseline won" and "against" not in text


def test_a_finish_that_ran_out_of_time_says_how_to_go_on():
    _, text = opened("timed-out")
    assert "The winner has no score on fresh seeds" in text
    assert "Run the study again to go on" in text


def test_a_comparison_saved_under_a_metric_that_was_not_measured_is_left_out():
    old = json.loads(IRIS.read_bytes())
    old["skill"]["metric"] = "f1"
    found = Summary.model_validate(old)
    assert found.skill is None and "wrong metric" in found.notes[0]


def test_an_interval_of_no_width_claims_no_gain():
    old = json.loads((SAVED / "score-near-zero.json").read_bytes())
    old["verdict"] |= {"gain": 0.1, "low": 0.1, "high": 0.1}
    assert not Summary.model_validate(old).claims_gain

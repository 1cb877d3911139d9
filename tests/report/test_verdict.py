import subprocess
import sys

import pytest

from regsearch.report.verdict import standing, verdict_lines
from regsearch.report.wording import number, value_text
from regsearch.results.summary import Counts, Ensemble, Member
from regsearch.spec.study import Objective
from tests.report.made_up import FALLING, LEVEL, PARAMS, TURNING, candidate, comparison, summary


def said(**fields):
    return "\n".join(verdict_lines(summary(**fields)))


def test_a_clear_gain():
    assert verdict_lines(summary()) == [
        "Use dropout=0.213 (trial 3).",
        "The gain is clear: test loss is 20% better than with no regularization "
        "(0.4 against 0.5; 95% interval 10% to 30% better).",
        "Trained again on 3 fresh seeds, the winner's val_loss is 0.4321 ± 0.012 "
        "(0.4 in the search).",
        "Without regularization the model overfits: val_loss is best at epoch 3, "
        "then gets 50% worse.",
    ]


@pytest.mark.parametrize(
    ("fields", "short", "words"),
    [
        ({"verdict": comparison(0.05, -0.02, 0.1)}, "Within noise", "2.0% worse to 10% better"),
        ({"verdict": comparison(-0.2, -0.3, -0.1)}, "Worse on test", "did worse on the test rows"),
        ({"verdict": comparison(0.2, None, None)}, "No gain claimed", "its noise is unknown"),
        (
            dict.fromkeys(["verdict", "skill"], comparison(0.6, None, None)),
            "No gain claimed",
            "its noise is unknown",
        ),
        ({"verdict": None, "test": None}, "No gain claimed", "There is no test set"),
        ({"verdict": None, "baseline": None}, "No gain claimed", "partly luck"),
        ({"skill": comparison(0.01, -0.05, 0.07)}, "No signal", "found no signal"),
        ({"best": candidate(None), "verdict": None}, "The baseline won", "Use no regularization"),
        ({"status": "running"}, "Still running", "The best so far is trial 3"),
        ({"status": "stopped"}, "Stopped", "Run it again to go on"),
        ({"status": "running", "best": None, "trials": Counts()}, "Still running", "no trials"),
        ({"best": None, "trials": Counts(failed=3)}, "No model", "3 trials (3 failed)"),
    ],
)
def test_no_gain_is_claimed_in_any_other_state(fields, short, words):
    assert standing(summary(**fields)) == short
    assert words in said(**fields)
    assert "gain is clear" not in said(**fields)
    assert "Use dropout" not in said(**fields)


def test_a_users_module_with_a_score_to_maximize():
    rising = [1 - value for value in TURNING]
    text = said(
        kind="other",
        objective=Objective(metric="val/f1", direction="maximize"),
        best=candidate(params=PARAMS | {"dropout": 0}, curves={}),
        baseline=candidate(None, curves={"val/f1": rising}),
        verdict=comparison(0.1, 0.05, 0.15, metric="val/f1", ours=0.55, over="seeds"),
    )
    assert "Use dropout=0, norm=none (trial 3)" in text
    assert "10% better than with your model as it came (0.55 against 0.5" in text
    assert "over seeds only" in text
    assert "overfits: val/f1 is best at validation 3" in text
    assert "edge" not in text


def test_the_ensembles_gain_is_stated_apart():
    lines = verdict_lines(
        summary(
            ensemble=Ensemble(members=[Member(trial=3, weight=1, files=["a", "b"])], loss=0.3),
            recommended="ensemble",
            ensemble_gain=comparison(0.04, -0.01, 0.08),
        )
    )
    assert lines[1] == verdict_lines(summary())[1]
    assert "use the ensemble of 2 networks" in lines[2]
    assert "4.0% better than with best.ckpt" in lines[2] and "within noise" in lines[2]


def test_a_best_last_epoch_is_underfitting_only_at_a_constant_rate():
    assert "underfits" in said(best=candidate(curve=FALLING))
    annealed = candidate(curve=FALLING, params=PARAMS | {"model.schedule": "cosine"})
    assert "underfits" not in said(best=annealed)
    assert "Unless its learning rate anneals" in said(kind="other", best=candidate(curve=FALLING))


def test_overfitting_is_judged_on_the_baseline():
    text = said(best=candidate(curve=TURNING), baseline=candidate(None, LEVEL))
    assert "little overfitting" in text and "overfits" not in text
    assert "overfits" not in said(baseline=candidate(None, [*LEVEL, 0.9]))
    blown_up = candidate(None, curves={"train_loss": TURNING, "val_loss": TURNING})
    assert "unsteadily" in said(baseline=blown_up)


@pytest.mark.parametrize(
    ("name", "form", "value", "side"),
    [
        ("dropout", {"low": 0, "high": 0.6}, 0.59, "top"),
        ("dropout", {"low": 0, "high": 0.6}, 0.001, None),
        ("dropout", {"low": 0.2, "high": 0.6}, 0.201, "bottom"),
        ("l2", {"low": 1e-6, "high": 1, "log": True}, 1.5e-6, "bottom"),
        ("l2", {"low": 1e-6, "high": 1, "log": True}, 1e-3, None),
        ("l2", {"low": 1e-6, "high": 1, "log": True, "optional": True}, 1.5e-6, None),
        ("max_norm", {"low": 1, "high": 5, "optional": True}, 5, None),
        ("l2", [1e-4, 1e-3, 1e-2], 1e-2, "top"),
        ("l2", [1e-4, 1e-2], 1e-2, None),
        ("flip", {"low": 0, "high": 0.5}, 0.5, None),
        ("model.depth", {"low": 1, "high": 4}, 1, None),
        ("model.depth", {"low": 1, "high": 4}, 4, "top"),
    ],
)
def test_edges_that_are_not_natural_limits(name, form, value, side):
    text = said(space={name: form}, best=candidate(params={name: value}))
    assert (f"({side})" in text) if side else ("edge" not in text)


def test_knobs_that_do_nothing_are_left_out():
    params = {"norm": "layer", "norm_groups": 4, "max_norm": None, "max_norm_order": 1, "mixup": 0}
    assert said(best=candidate(params=params)).startswith("Use norm=layer (trial 3).")


def test_dropped_columns_are_named_on_one_line():
    columns = ["a\nb\x1b[2J", *(f"x{n}" for n in range(20))]
    best = candidate(params=PARAMS | {"l1": 1e-4}, dropped_inputs=columns)
    assert verdict_lines(summary(best=best))[-1] == (
        r"l1 dropped 21 input columns: a\nb\x1b[2J, x0, x1, x2, x3, x4 and 15 more."
    )


def test_numbers():
    assert [number(value) for value in (0.000012345, 0.5, 999.7, 123456)] == [
        *("1.23e-5", "0.5", "1,000", "123,000")
    ]
    assert value_text(0.99991234) == "0.999912"


def test_the_verdict_loads_nothing_heavy():
    code = "import sys, regsearch.report.verdict; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"jinja2", "plotly", "optuna", "torch", "mlflow"} & set(loaded)

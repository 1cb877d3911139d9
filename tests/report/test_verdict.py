import subprocess
import sys

import pytest

from regsearch.report.verdict import standing, verdict_lines
from regsearch.report.wording import change, name_on_test, number, percent, value_text
from regsearch.results.summary import Counts, Ensemble, Member
from regsearch.search.statistics import compare_seeds
from regsearch.spec.study import Objective
from tests.report.made_up import (
    FALLING,
    LEVEL,
    PARAMS,
    TURNING,
    UNFINISHED,
    candidate,
    comparison,
    summary,
)

F1 = Objective(metric="val/f1", direction="maximize")
AT_CHANCE = dict.fromkeys(["skill", "recommended_skill"], comparison(0.01, -0.05, 0.07))


def said(**fields):
    return "\n".join(verdict_lines(summary(**fields)))


def test_a_clear_gain():
    assert verdict_lines(summary()) == [
        "The model delivered is best.ckpt: its test loss is 0.41, "
        "against 0.7 for a constant guess.",
        "Use dropout=0.213 (trial 3).",
        "The gain is clear: test loss is 20% better with these settings than with no "
        "regularization (0.4 against 0.5; 95% interval 10% to 30% better). That compares means "
        "over fresh seeds, not the delivered model.",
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
        ({"verdict": None, "test": None}, "No gain claimed", "no test rows to score"),
        (
            {"verdict": None, "baseline": None, "best": candidate(confirmed=None)},
            "No gain claimed",
            "partly luck",
        ),
        (AT_CHANCE, "No signal", "found no signal"),
        ({"skill": comparison(0.6, None, None)}, "No gain claimed", "don't clearly beat guessing"),
        ({"best": candidate(None), "verdict": None}, "The baseline won", "Use no regularization"),
        (UNFINISHED | {"status": "running"}, "Not finished", "The best so far is trial 3"),
        (UNFINISHED | {"status": "stopped"}, "Stopped", "Run it again to go on"),
        (
            UNFINISHED | {"status": "running", "best": None, "trials": Counts()},
            "Not finished",
            "no trials",
        ),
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
        objective=F1,
        best=candidate(params=PARAMS | {"dropout": 0}, curves={}),
        baseline=candidate(None, params={}, curves={"val/f1": rising, "train_loss": FALLING}),
        verdict=compare_seeds([0.549, 0.551], [0.5, 0.5], F1),
        test={"best": {"val/f1": 0.56}},
    )
    assert "Use dropout=0, norm=none (trial 3)" in text
    assert text.startswith(
        "The model delivered is best.ckpt: its test f1 is 0.56. Its mean loss over the test rows "
        "is 0.41, against 0.7 for a constant guess."
    )
    assert "test f1 is 0.05 better with these settings than with your model as it came" in text
    assert "(0.55 against 0.5; 95% interval 0.037 to 0.063 better)" in text
    assert "over seeds only" in text
    assert "overfits: val/f1 is best at validation 3, then goes from 0.5 to 0.25" in text
    assert "edge" not in text


def test_the_ensembles_gain_is_stated_apart():
    lines = verdict_lines(
        summary(
            ensemble=Ensemble(members=[Member(trial=3, weight=1, files=["a", "b"])], loss=0.3),
            recommended="ensemble",
            test={"best": {"loss": 0.41}, "ensemble": {"loss": 0.39}},
            recommended_skill=None,
            ensemble_gain=comparison(0.04, -0.01, 0.08),
        )
    )
    assert lines[0].startswith("The model delivered is the ensemble of 2 networks: its test loss")
    assert " is 0.39." in lines[0] and lines[2] == verdict_lines(summary())[2]
    assert "4.0% better with the ensemble than with best.ckpt" in lines[3]
    assert "within noise" in lines[3]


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
    assert "Use norm=layer (trial 3)." in said(best=candidate(params=params), arguments={})


def test_a_knob_that_every_trial_has_on_is_named():
    best = candidate(params={"dropout": None})
    assert "Use l2=0.01 (trial 3)." in said(best=best, arguments={"l2": 0.01, "width": 8})


def test_dropped_columns_are_named_on_one_line():
    columns = ["a\nb\x1b[2J", *(f"x{n}" for n in range(20))]
    best = candidate(params=PARAMS | {"l1": 1e-4}, dropped_inputs=columns)
    assert verdict_lines(summary(best=best))[-1] == (
        "In the first layer of best.ckpt, "
        r"l1 dropped 21 input columns: a\nb\x1b[2J, x0, x1, x2, x3, x4 and 15 more."
    )


def test_numbers():
    assert [number(value) for value in (0.000012345, 0.5, 999.7, 123456)] == [
        *("1.23e-5", "0.5", "1,000", "123,000")
    ]
    assert value_text(0.99991234) == "0.999912"


def test_a_share_is_not_rounded_to_nothing_or_to_all():
    assert [percent(share) for share in (0, 2e-5, 0.0123, 0.9996, 1)] == [
        *("0%", "0.002%", "1.2%", "99.9%", "100%")
    ]
    assert change(-449, share=True) == "450 times worse"


@pytest.mark.parametrize(
    ("logged", "name"),
    [
        *((logged, "loss") for logged in ("val_loss", "valid/loss", "loss/val", "eval_loss")),
        ("ValAccuracy", "Accuracy"),
        ("metrics/val/top_1", "metrics/top_1"),
        *((name, name) for name in ("value_loss", "interval_score", "VALUE", "retrieval/recall")),
    ],
)
def test_a_test_score_is_not_named_after_validation(logged, name):
    assert name_on_test(logged) == name


def test_the_delivered_models_score_comes_first_however_far_the_others_are():
    lines = verdict_lines(
        summary(
            folds=5,
            test={"best": {"loss": 279.0}, "baseline": {"loss": 1800.0}},
            verdict=comparison(0.06, 0.01, 0.1, ours=1690, theirs=1800),
            recommended_skill=None,
        )
    )
    assert lines[0] == "The model delivered is best.ckpt: its test loss is 279."
    (line,) = (line for line in lines if "1,690" in line)
    assert line.endswith("of networks trained on 5 folds, not the delivered model.")


def test_with_no_test_rows_only_the_delivered_models_own_validation_score_is_called_its():
    untested = {"test": None, "verdict": None, "skill": None, "recommended_skill": None}
    assert "rows that chose it, its val_loss is 0.4." in verdict_lines(summary(**untested))[0]
    assert verdict_lines(summary(folds=5, **untested))[0].endswith("It has no test score.")


def test_stale_folds_do_not_make_a_good_delivered_model_one_with_no_signal():
    stale = summary(skill=comparison(-0.3, -0.5, -0.1))
    assert standing(stale) == "No gain claimed"
    assert "no signal" not in "\n".join(verdict_lines(stale))


def test_a_gain_over_a_baseline_that_blew_up_is_not_quoted():
    blown_up = {"kind": "other", "verdict": comparison(0.94, 0.9, 0.96, over="seeds")}
    assert "94%" not in said(**blown_up, **AT_CHANCE)
    # By its loss, an accurate but overconfident model can look like one that guesses.
    by_f1 = summary(**blown_up, **AT_CHANCE, objective=F1)
    assert standing(by_f1) == "No gain claimed" and "94%" not in "".join(verdict_lines(by_f1))
    unchecked = said(**blown_up, skill=None, recommended_skill=None)
    assert "Whether these settings beat a constant guess wasn't checked" in unchecked


def test_an_accurate_but_overconfident_module_is_not_told_that_it_guesses():
    poor = comparison(-8, -11, -6, ours=6.3, theirs=0.7)
    fields = {"kind": "other", "objective": F1, "test": {"best": {"val/f1": 0.82}}}
    lines = verdict_lines(summary(**fields, skill=poor, recommended_skill=poor))
    assert lines[0].endswith("is 6.3, against 0.7 for a constant guess, which does better in loss.")
    assert lines[1] == (
        "Whether its test f1 beats a constant guess wasn't checked: an overconfident model can be "
        "accurate, and yet have a poor loss."
    )
    assert "beat guessing in loss:" in lines[3] and "no signal" not in "".join(lines)


def test_a_baseline_whose_rate_was_tuned_is_not_the_model_as_it_came():
    text = said(kind="other", baseline=candidate(None, TURNING, params={"model.lr": 0.01}))
    assert "than with your model at model.lr=0.01" in text
    assert "as it came" not in text.lower()


def test_a_curve_that_falls_at_every_step_does_not_overfit():
    falling = candidate(None, FALLING)
    text = said(best=falling, baseline=falling, verdict=None)
    assert "underfits" in text and "overfit" not in text


def test_a_curve_that_ends_on_a_spike_does_not_end_near_its_best():
    assert "overfit" not in said(baseline=candidate(None, [*LEVEL, 0.9]))


def test_one_lucky_step_in_a_noisy_curve_is_not_overfitting():
    noisy = [9, 2.1, 2.8, 2.0, 2.2, 1.1, 1.9, 3.0, 2.0, 1.9, 1.8, 1.85]
    assert "overfit" not in said(baseline=candidate(None, noisy))


def test_more_epochs_are_advised_only_where_the_epochs_ran_out():
    assert "improving" not in said(best=candidate(curve=FALLING, ending="patience"))
    text = said(best=candidate(curve=FALLING, ending="timeout"))
    assert "budget.timeout cut its training short" in text and "max_epochs" not in text


def test_the_verdict_loads_nothing_heavy():
    code = "import sys, regsearch.report.verdict; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"jinja2", "plotly", "optuna", "torch", "mlflow"} & set(loaded)

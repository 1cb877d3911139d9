import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import log_loss, mean_squared_error, roc_auc_score

from regsearch.data.load import load_data
from regsearch.data.store import save_dataset
from regsearch.results.checkpoint import unpack
from regsearch.results.predictor import plain_mlp, predict_plain
from regsearch.spec.load import load_study
from regsearch.stack.schedule import batch_edges
from regsearch.training.feed import Feed
from regsearch.training.messages import Finished, Fit, Job, Progress, Slot, Train, Verdict
from regsearch.training.stacked import StackRunner
from tests.tables import customer_study

DEVICES = ["cpu", *(["cuda:0"] if torch.cuda.is_available() else [])]


class Owner:
    def __init__(self):
        self.events, self.prune = [], frozenset()

    def send(self, event):
        self.events.append(event)

    def receive(self):
        return Verdict(self.prune)


def runner_of(study, folder, device="cpu"):
    spec = load_study(study | {"train": {"batch_size": 32} | study["train"]})
    save_dataset(load_data(spec.data, seed=0, cross_validate=True).dataset, folder / "rows")
    return StackRunner(Owner(), Job("job", spec, folder / "rows"), Slot(device))


def train(runner, settings, **request):
    """Each fit's result and curves."""
    runner.channel.events.clear()
    fits = tuple(Fit(key, params, seed=key) for key, params in settings.items())
    runner.train(Train(fits, seed=1, **request))
    events = runner.channel.events
    steps = [event.metrics for event in events if isinstance(event, Progress)]
    return {
        event.key: (event, pd.DataFrame([step[event.key] for step in steps if event.key in step]))
        for event in events
        if isinstance(event, Finished)
    }


def fold_scores(runner, finished, metric):
    data = runner.dataset
    return [
        metric(data.y[f.validation], predict_plain(plain_mlp(unpack(saved)), data.x[f.validation]))
        for f, saved in zip(data.folds, finished.checkpoints, strict=True)
    ]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("target", ["churn", "spend"])
@pytest.mark.parametrize(
    "params",
    [
        {"l2": 1e-3, "model.lr": 0.1},
        {
            "norm": "batch",
            "weight_averaging": 0.5,
            "model.lr": 0.1,
            "train.precision": "bf16-mixed",
        },
        {"model.bins": 4, "input_scaling": "robust", "input_noise": 0.1, "l0": 1e-4},
        {"model.bins": 4, "input_scaling": "quantile", "train.gradient_clip_val": 0.1},
    ],
)
def test_score_and_weights_come_from_the_best_epoch_in_the_targets_units(
    tmp_path, device, target, params
):
    runner = runner_of(customer_study(tmp_path, target), tmp_path, device)
    for finished, curves in train(runner, {0: params, 1: params | {"dropout": 0.2}}).values():
        assert finished.best_step == curves.val_loss.idxmin() + 1
        scores = fold_scores(
            runner, finished, log_loss if target == "churn" else mean_squared_error
        )
        assert len(scores) == 5
        assert np.mean(scores) == pytest.approx(curves.val_loss.min(), rel=1e-4)


def test_patience_stops_each_member_at_its_own_time(tmp_path):
    study = customer_study(tmp_path, train={"max_epochs": 25, "patience": 3})
    found = train(runner_of(study, tmp_path), {0: {"model.lr": 0.3}, 1: {"model.lr": 1e-4}})
    (hasty, _), (slow, _) = found[0], found[1]
    assert (hasty.ending, hasty.epochs) == ("patience", hasty.best_step + 3)
    assert (slow.ending, slow.epochs) == ("finished", 25)


def test_members_that_diverge_or_are_pruned_leave_the_rest_as_they_were(tmp_path):
    runner = runner_of(customer_study(tmp_path, "spend"), tmp_path)
    own = {"dropout": 0.2, "l1": 1e-4}
    alone = train(runner, {0: own})[0][1]
    runner.channel.prune = frozenset({2})
    mates = {1: {"model.lr": 1e30}, 0: own, 2: {"mixup": 0.4, "input_dropout": 0.1}}
    found = train(runner, mates, rungs=frozenset({4}))
    assert (found[1][0].ending, found[1][0].epochs) == ("diverged", 1)
    assert (found[2][0].ending, found[2][0].epochs, found[2][0].checkpoints) == ("pruned", 4, ())
    np.testing.assert_allclose(found[0][1], alone, rtol=1e-4)


def test_another_objective_picks_the_epoch(tmp_path):
    runner = runner_of(customer_study(tmp_path, objective="val_auroc"), tmp_path)
    finished, curves = train(runner, {0: {"model.lr": 0.05}})[0]
    assert finished.best_step == curves.val_auroc.idxmax() + 1
    scores = fold_scores(runner, finished, lambda y, p: roc_auc_score(y, p[:, 1]))
    assert np.mean(scores) == pytest.approx(curves.val_auroc.max(), rel=1e-4)


def test_each_fold_is_scaled_by_its_training_rows_alone(tmp_path):
    runner = runner_of(customer_study(tmp_path, "spend"), tmp_path)
    data = runner.dataset
    age = data.sources.index("age")
    for fold, saved in zip(data.folds, train(runner, {0: {}})[0][0].checkpoints, strict=True):
        state = unpack(saved)["state_dict"]
        assert state["scaler.center"][age] == pytest.approx(np.nanmean(data.x[fold.train, age]))
        assert state["target.mean"] == pytest.approx(data.y[fold.train].mean())


def test_a_refit_trains_one_network_on_every_row_but_the_test_rows(tmp_path):
    runner = runner_of(customer_study(tmp_path, "spend"), tmp_path)
    finished, _ = train(runner, {0: {}}, refit_epochs=3)[0]
    (saved,) = finished.checkpoints
    assert finished.best_step == 3
    mean = runner.dataset.y[runner.dataset.development].mean()
    assert unpack(saved)["state_dict"]["target.mean"] == pytest.approx(mean)


def test_l1_reports_exact_zeros_and_the_columns_it_drops(tmp_path):
    study = customer_study(tmp_path, "spend", train={"max_epochs": 40})
    runner = runner_of(study, tmp_path)
    finished, _ = train(runner, {0: {"l1": 0.4, "model.depth": 0, "model.lr": 0.05}})[0]
    norms = dict(zip(runner.dataset.sources[::-1], finished.input_norms[::-1], strict=True))
    assert norms["noise"] == 0 < norms["age"]
    assert finished.metrics["sparsity"] > 0


@pytest.mark.parametrize("batch_size", [2, 13, 153, 4096])
def test_every_training_row_is_in_every_epoch_and_none_is_alone(tmp_path, batch_size):
    runner = runner_of(customer_study(tmp_path, "spend"), tmp_path)
    folds = runner.prepared("standard", 0, False)
    batches = list(Feed(folds, batch_size=batch_size, seed=0).epoch(final=None))
    assert min(batch.x.shape[1] for batch in batches) > 1
    for fold, seen in zip(folds, torch.cat([batch.y for batch in batches], 1), strict=True):
        assert set(seen.flatten().tolist()) == set(fold.targets(fold.train).flatten().tolist())


def test_batches_cover_the_rows_evenly():
    for rows in range(1, 70):
        for size in (1, 2, 3, 32, 100):
            sizes = np.diff(batch_edges(rows, size))
            assert sizes.sum() == rows and np.ptp(sizes) <= 1 and sizes.max() <= size + (size == 2)


def test_a_sparse_bag_of_words_trains_as_a_dense_one_does(tmp_path):
    chance = np.random.default_rng(0)
    words = [" ".join(f"w{n}" for n in chance.integers(40, size=8)) for _ in range(200)]
    frame = pd.DataFrame({"text": words, "label": ["w1" in text for text in words]})
    frame.to_csv(tmp_path / "texts.csv", index=False)
    data = {"path": str(tmp_path / "texts.csv"), "target": "label", "text": "text"}
    runner = runner_of({"data": data, "train": {"max_epochs": 4, "precision": 32}}, tmp_path)
    sparse = train(runner, {0: {"l1": 1e-4}, 1: {}})[0]
    # A stack-mate that changes its inputs makes the batches dense.
    dense = train(runner, {0: {"l1": 1e-4}, 1: {"input_dropout": 0.1}})[0]
    np.testing.assert_allclose(sparse[1], dense[1], rtol=1e-4)
    (score,) = fold_scores(runner, sparse[0], log_loss)
    assert score == pytest.approx(sparse[1].val_loss.min(), rel=1e-4)


def test_a_target_far_from_zero_is_predicted_as_finely_as_it_was_scored(tmp_path):
    study = customer_study(tmp_path, "spend", data={"task": "regression"})
    table = pd.read_csv(study["data"]["path"])
    # Here float32 counts in steps of 128, which is more than the target's spread.
    table["spend"] = 2**30 + 100 * (table.spend - table.spend.mean()) / table.spend.std()
    table.to_csv(study["data"]["path"], index=False)
    runner = runner_of(study, tmp_path)
    finished, curves = train(runner, {0: {"model.lr": 0.02}})[0]
    data, scored = runner.dataset, curves.val_loss.min()
    truth = data.y[np.concatenate([fold.validation for fold in data.folds])]
    assert mean_squared_error(truth, finished.predictions) == pytest.approx(scored, rel=0.02)
    saved = np.mean(fold_scores(runner, finished, mean_squared_error))
    assert saved == pytest.approx(scored, rel=1e-3)

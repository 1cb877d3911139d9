import inspect
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

import regsearch
from regsearch.errors import InputError
from regsearch.knobs import ARGUMENTS
from regsearch.spec.settings import FROM_DATA
from regsearch.training.lightning.row_data import Batches, RowData
from regsearch.training.lightning.runner import LightningRunner
from regsearch.training.messages import Score, Slot
from tests.user_models.data import Images, token_loaders

CNN = "networks.BatchNormCNN"


def test_data_is_prepared_once_a_machine_and_set_up_once_a_worker(desk, tmp_path):
    log = tmp_path / "events"
    study = desk(CNN, data={"class_path": Images, "init_args": {"log": str(log)}})
    first = study.train()
    study.train({"data.batch_size": 8})
    assert study.train().curve() == first.curve()
    assert study.train(seed=9).curve() != first.curve()
    study.runner = LightningRunner(None, study.job, Slot())
    assert study.train().curve() == first.curve()
    events = [line.split()[0] for line in log.read_text().splitlines()]
    assert events == ["prepare", "setup-fit", "setup-fit", "setup-fit"]


def test_the_split_follows_the_studys_seed_alone(desk):
    def rows(study, **seeds):
        study.train(**seeds)
        return study.runner.bench.own_data({}).source.val.indices

    data = {"class_path": Images}
    assert rows(desk(CNN, data=data)) == rows(desk(CNN, data=data), seed=4, weights_seed=5)
    assert rows(desk(CNN, data=data)) != rows(desk(CNN, data=data, seed=1))


def test_a_worker_prepares_for_itself_if_it_has_to(desk):
    class Stateful(Images):
        def prepare_data(self):
            self.ready = True

        def setup(self, stage):
            assert self.ready
            super().setup(stage)

    study = desk(CNN, data={"class_path": Stateful})
    first = study.train()
    study.runner = LightningRunner(None, study.job, Slot())
    assert study.train().curve() == first.curve()


def test_a_loaders_own_generator_follows_the_fits_seed(desk):
    def loaders():
        train, val = token_loaders()
        return DataLoader(train.dataset, 16, shuffle=True, generator=torch.Generator()), val

    study = desk("networks.LSTM", data={"class_path": loaders})
    assert study.train().curve() == study.train().curve()


def test_a_built_in_module_learns_its_sizes_from_either_kind_of_datamodule(desk):
    import lightning

    class Foreign(lightning.LightningDataModule):
        def train_dataloader(self, offset=0):
            return DataLoader(TensorDataset(torch.randn(24, 4) + offset, torch.arange(24) % 3), 12)

        def val_dataloader(self):
            return self.train_dataloader(0.1)

        def test_dataloader(self):
            return self.train_dataloader(0.1 + 1e-6)

    study = desk("regsearch.MLP", data={"class_path": Foreign})
    owner = study.train()
    sizes = owner.checkpoint["hyper_parameters"]
    assert (sizes["in_features"], sizes["out_features"]) == (4, 3)
    scored = study.runner.score(Score(0, {}, owner.finished.checkpoints, (1.0,)))
    assert scored.totals["val_loss"] == pytest.approx(min(owner.curve()), rel=1e-5)
    description = desk("regsearch.ConvNet", {"width": 2}, data={"class_path": Images}).runner
    assert description.describe().kind == "convnet"


@pytest.mark.parametrize(
    ("made", "message"),
    [(3, "got int"), ((iter([]), iter([])), "an iterator"), ((TensorDataset(),) * 2, "Wrap it")],
)
def test_what_is_not_data_is_refused(desk, made, message):
    with pytest.raises(InputError, match=message):
        desk(CNN, data={"class_path": lambda: made}).train()


@pytest.mark.parametrize("rows", [7, 25, 48])
def test_ranks_share_out_every_row_in_as_many_batches_each(desk, rows):
    dataset = desk("tabular.ReluMLP").dataset
    dataset = replace(dataset, y=torch.arange(80).numpy())
    shares = [
        list(
            Batches(
                RowData(dataset, Slot(rank=rank, world_size=2)),
                dataset.folds[0].train[:rows],
                batch_size=4,
                scaler=None,
                seed=0,
            )
        )
        for rank in range(2)
    ]
    assert len(shares[0]) == len(shares[1])
    batches = [y.tolist() for share in shares for _, y in share]
    assert min(map(len, batches)) > 1
    assert sorted(row for batch in batches for row in batch) == list(range(rows))


@pytest.mark.parametrize(("kind", "name"), [("mlp", "MLP"), ("convnet", "ConvNet")])
def test_the_study_file_knows_every_argument_of_a_built_in_module(kind, name):
    parameters = set(inspect.signature(getattr(regsearch, name)).parameters)
    assert parameters - {*ARGUMENTS, "patience", "seed", "knobs"} == set(FROM_DATA[kind])


def float_loaders(*shape):
    y = (torch.arange(24 * max(shape, default=1)) % 2).float().view(24, *shape)
    return [DataLoader(TensorDataset(torch.randn(24, 4), y), 12) for _ in range(2)]


def test_the_task_counts_whether_or_not_the_sizes_are_given(desk):
    data = {"class_path": lambda: float_loaders(3), "task": "regression"}
    given = {"in_features": 4, "out_features": 3, "numeric": [0, 1]}
    saved = desk("regsearch.MLP", given, data=data).train().checkpoint["hyper_parameters"]
    assert (saved["task"], saved["numeric"]) == ("regression", [0, 1])
    network = {"network": torch.nn.Linear(4, 3)}
    assert (
        "val_rmse"
        in desk("regsearch.RegularizedModule", network, data=data).train().progress[0].metrics[7]
    )
    study = desk("regsearch.MLP", {"task": "classification"}, data={"class_path": float_loaders})
    assert study.train().checkpoint["hyper_parameters"]["out_features"] == 2


def test_pools_on_one_machine_prepare_once_and_keep_to_their_scratch(desk, tmp_path, monkeypatch):
    class Onlooker: ...

    log = tmp_path / "events"
    study = desk(CNN, data={"class_path": Images, "init_args": {"log": str(log)}})
    for pool in ("regsearch-a", "regsearch-b"):
        (tmp_path / pool).mkdir()
        monkeypatch.setenv("REGSEARCH_SCRATCH", str(tmp_path / pool))
        study.runner = LightningRunner(None, study.job, Slot())
        with study.runner.bench.rig({}, Onlooker, [], weights_seed=0, order_seed=0) as (rig, _):
            assert Path(rig.trainer.default_root_dir).parent == tmp_path / pool
    assert log.read_text().count("prepare") == 1
    assert {path.name for path in tmp_path.iterdir()} == {"events", "regsearch-a", "regsearch-b"}

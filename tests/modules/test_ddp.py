"""Two ranks, each with half of every batch, against one process with all of it."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

from regsearch import MLP, Regularize
from tests.modules.support import Theirs, batches_of, fit, same, snapshot, table

KNOBS = {"l1": 0.01, "l2": 0.05, "weight_decay": 0.1, "max_norm": 0.6, "weight_averaging": 0.5}


def train(rank, ranks):
    x, y = (tensor[rank::ranks] for tensor in table())
    data = batches_of(x, y, 16 // ranks)
    options = {"gradient_clip_val": 0.5, "accumulate_grad_batches": 2, "max_epochs": 2}
    if ranks > 1:
        options |= {"strategy": "ddp", "devices": ranks, "use_distributed_sampler": False}
    found = {}
    fit(theirs := Theirs(), data, callbacks=[Regularize(**KNOBS)], **options)
    found["theirs"] = snapshot(theirs)

    torch.manual_seed(0)
    ours = MLP(6, 3, width=8, optimizer="sgd", lr=0.1, class_weight="balanced", **KNOBS)
    ours.fit_preprocessing(*table())
    found["metrics"] = dict(fit(ours, data, data, **options).callback_metrics)
    found["ours"] = snapshot(ours)

    # Each rank has its own rows and its own noise, and all must still end as one.
    noisy = MLP(6, 1, width=8, lr=0.1, l0=0.1, dropout=0.3, bins=2, patience=1, seed=0)
    values = batches_of(x, y * 10.0, 16 // ranks)
    fit(noisy, values, values, **options)
    found["noisy"] = snapshot(noisy)
    return found


@pytest.mark.skipif(not torch.distributed.is_gloo_available(), reason="needs gloo")
def test_strengths_metrics_and_preprocessing_are_the_same_under_ddp(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    ranks = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.modules.test_ddp", tmp_path / f"{rank}.pt"],
            cwd=Path(__file__).parents[2],
            env=os.environ | group | {"LOCAL_RANK": str(rank), "WORLD_SIZE": "2"},
        )
        for rank in range(2)
    ]
    try:
        alone = train(0, 1)
        assert [rank.wait(timeout=300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    same(first, second, 0)
    for part in ("theirs", "ours", "metrics"):
        same(first[part], alone[part], 1e-5)
    assert (first["noisy"]["network.1.weight"] == 0).any()


@pytest.mark.skipif(not torch.distributed.is_gloo_available(), reason="needs gloo")
def test_under_spawn_new_norms_must_be_made_before_the_fit(monkeypatch):
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    # Lightning would leave its port behind for later tests.
    with socket.create_server(("127.0.0.1", 0)) as free:
        monkeypatch.setenv("MASTER_PORT", str(free.getsockname()[1]))
    module, regularize, data = (
        Theirs(),
        Regularize(norm="layer"),
        DataLoader(TensorDataset(*table()), 16),
    )
    options = {"callbacks": [regularize], "strategy": "ddp_spawn", "use_distributed_sampler": False}
    with pytest.raises(Exception, match="before the fit"):
        fit(module, data, **options)
    regularize.apply(module, table())
    fit(module, data, **options)
    assert (module.net[0].norm.weight != 1).any()


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.save(train(int(os.environ["LOCAL_RANK"]), 2), sys.argv[1])

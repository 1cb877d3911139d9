"""One rank of a pair: `python -m tests.training.lightning.rank FOLDER`. Prints what it saw."""

import json
import os
import sys

import torch
from pytorch_lightning import Callback

from regsearch.data.store import save_dataset
from regsearch.spec.load import load_study
from regsearch.training.lightning.runner import LightningRunner
from regsearch.training.messages import Job, Score, Slot
from tests.training.lightning.conftest import ROOT, Desk, Owner, make_dataset

RANK = int(os.environ["LOCAL_RANK"])


class SpoilRankOne(Callback):
    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        if RANK == 1 and trainer.current_epoch == 1:
            outputs["loss"] = outputs["loss"] * torch.nan


def desk(model, data, folder=None, objective="val_loss", **train):
    study = {"import_root": ROOT, "model": model, "data": data, "objective": objective}
    job = Job("pair", load_study(study | {"train": {"max_epochs": 3} | train}), folder)
    made = Desk(job, None)
    made.runner = LightningRunner(Owner(), job, Slot(rank=RANK, world_size=2))
    return made


def outcome(owner, metric="val_loss"):
    return [owner.finished.ending, owner.curve(metric)]


def from_rank_zero(value):
    box = [value]
    torch.distributed.broadcast_object_list(box)
    return box[0]


def main(folder):
    store = torch.distributed.FileStore(str(folder / "store"), 2)
    torch.distributed.init_process_group("gloo", store=store, rank=RANK, world_size=2)
    rows = folder / f"rows-{RANK}"
    save_dataset(make_dataset("table"), rows)
    table = {"data": {"builtin": "iris"}, "folder": rows, "batch_size": 5}
    model = {"class_path": "tests.user_models.quirks.RankBiased"}
    study = desk(model, **table)
    whole = study.train({"dropout": 0.2})
    seen = {
        "whole": outcome(whole),
        "rank": whole.curve("rank"),
        "resumed": outcome(
            study.train({"dropout": 0.2}, resume=from_rank_zero(whole.snapshots)[0])
        ),
        "pruned": outcome(study.train(rungs=None, prune_at=2)),
        "late": outcome(study.train(seconds=0 if RANK else 1000)),
        "diverged": outcome(desk(model, **table, callbacks=[SpoilRankOne()]).train()),
        "mlp": outcome(desk({"class_path": "regsearch.MLP"}, **table).train({"l0": 1e-3})),
    }
    parts = {
        "net": {"class_path": "tests.user_models.template.DenseNet"},
        "optimizer": {"class_path": "torch.optim.Adam", "partial": True},
    }
    model = {"class_path": "tests.user_models.template.LitModule", "init_args": parts}
    study = desk(model, {"class_path": "tests.user_models.template.Records"}, None, "val/loss")
    seen["space"] = list(study.runner.describe().space)
    checkpoints = from_rank_zero(study.train().finished.checkpoints)
    seen["test"] = study.runner.score(Score(0, {}, checkpoints, (1.0,))).totals
    print(json.dumps(seen), flush=True)


if __name__ == "__main__":
    main(ROOT / sys.argv[1])
    os._exit(0)

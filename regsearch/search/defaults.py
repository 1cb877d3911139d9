"""What a study does when its file doesn't say."""

import math
from typing import Any

from regsearch.data.dataset import Dataset
from regsearch.spec.space import Space, parse_space
from regsearch.spec.study import StudySpec

TRIALS = 32
EPOCHS = 80
# The default spaces anneal from high learning rates, and so need fewer epochs and steps.
ANNEALED_EPOCHS = {"table": 40, "text": 8, "images": 15}
# Embedding more numbers than this costs much, and adds little to what they already say.
MOST_EMBEDDED = 64


def _log(low: float, high: float, *, optional: bool = False) -> dict[str, Any]:
    return {"low": low, "high": high, "log": True, "optional": optional}


_SHARED: dict[str, Any] = {
    "dropout": {"low": 0, "high": 0.5},
    "weight_decay": _log(1e-2, 3, optional=True),
    "l1": _log(1e-7, 1e-4, optional=True),
    "model.schedule": "cosine",
    "model.beta2": 0.95,
}
# The MLP's. Those of other modules come from the worker that builds them.
SPACES: dict[str, dict[str, Any]] = {
    "table": _SHARED
    | {
        "l1": _log(1e-5, 2e-3, optional=True),
        "norm": "batch",
        "input_scaling": "winsorized",
        "model.bins": [0, 8],
        "model.lr": _log(3e-3, 3e-2),
    },
    "text": _SHARED | {"model.width": 32, "model.lr": _log(2e-4, 3e-3)},
    "images": _SHARED | {"input_dropout": {"low": 0, "high": 0.3}, "model.lr": _log(5e-4, 5e-3)},
}


def default_space(spec: StudySpec, dataset: Dataset) -> Space:
    given = spec.model.init_args
    left_out = set(given)
    if given.get("depth") == 0:
        left_out |= {"dropout", "norm"}
    if not 0 < dataset.numeric.sum() <= MOST_EMBEDDED:
        left_out.add("bins")
    space = SPACES[dataset.kind]
    return parse_space({k: v for k, v in space.items() if k.removeprefix("model.") not in left_out})


def with_default_training(spec: StudySpec, dataset: Dataset | None) -> StudySpec:
    train, epochs, batch_size = spec.train, EPOCHS, None
    if dataset:
        annealed = spec.built_in is not None and spec.search is None
        epochs = ANNEALED_EPOCHS[dataset.kind] if annealed else EPOCHS
        # The power of two that gives about this many steps an epoch, within limits.
        rows = len(dataset.folds[0].train) / (8 if annealed and dataset.kind == "table" else 16)
        most = 128 if dataset.kind == "images" else 512 if annealed else 256
        batch_size = min(max(2 ** round(math.log2(rows)), 32), most)
    filled = {
        "max_epochs": train.max_epochs or epochs,
        "batch_size": train.batch_size or batch_size,
    }
    return spec.model_copy(update={"train": train.model_copy(update=filled)})

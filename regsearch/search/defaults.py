"""What a study of the built-in MLP does when its file doesn't say."""

import math
from typing import Any

from regsearch.data.dataset import Dataset
from regsearch.knobs import KNOBS
from regsearch.spec.space import Space, parse_space
from regsearch.spec.study import StudySpec

TRIALS = 32


def _log(low: float, high: float, *, optional: bool = False) -> dict[str, Any]:
    return {"low": low, "high": high, "log": True, "optional": optional}


_SHARED: dict[str, Any] = {
    "model.schedule": "cosine",
    "model.beta2": 0.95,
    "model.lr": _log(1e-3, 2e-2),
    "dropout": {"low": 0, "high": 0.5},
    "weight_decay": _log(1e-2, 3, optional=True),
    "l1": _log(1e-6, 3e-3, optional=True),
}
SPACES: dict[str, dict[str, Any]] = {
    "table": _SHARED
    | {
        "model.activation": "silu",
        "model.bins": [0, 8],
        "input_scaling": "robust",
    },
    "text": _SHARED | {"model.lr": _log(1e-4, 3e-3), "l1": _log(1e-7, 1e-4, optional=True)},
    "images": _SHARED
    | {
        "model.lr": _log(3e-4, 5e-3),
        "l1": _log(1e-7, 1e-4, optional=True),
        "input_dropout": KNOBS["input_dropout"].search,
    },
}


def default_space(spec: StudySpec, dataset: Dataset) -> Space:
    given = spec.model.init_args
    left_out = set(given)
    if given.get("depth") == 0:
        left_out |= {"dropout", "norm", "activation"}
    if not dataset.numeric.any():
        left_out.add("bins")
    space = SPACES[dataset.kind]
    return parse_space({k: v for k, v in space.items() if k.removeprefix("model.") not in left_out})


def default_batch_size(dataset: Dataset) -> int:
    """The power of two that gives about a dozen steps an epoch, within limits."""
    most = 128 if dataset.kind == "images" else 512
    return int(min(max(2 ** round(math.log2(len(dataset.folds[0].train) / 12)), 32), most))

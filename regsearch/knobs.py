"""Every knob, and every argument of the built-in modules: name, legal values, default range."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal

from regsearch.errors import InputError, did_you_mean

# "subclass" is a user's RegularizedModule; "other" is any other LightningModule.
ModelKind = Literal["mlp", "convnet", "subclass", "other"]
EVERY: tuple[ModelKind, ...] = ("mlp", "convnet", "subclass", "other")
OURS: tuple[ModelKind, ...] = ("mlp", "convnet", "subclass")
IMAGES: tuple[ModelKind, ...] = ("convnet", "subclass", "other")
BUILT_IN: tuple[ModelKind, ...] = ("mlp", "convnet")


@dataclass(frozen=True)
class Knob:
    name: str
    meaning: str
    # A range worth searching, as a study file would write it.
    search: Any = None
    kind: type = float
    choices: tuple[Any, ...] = ()
    # Legal numbers lie in [least, below).
    least: float = 0
    below: float = math.inf
    models: tuple[ModelKind, ...] = EVERY
    # Whether members of one stack may hold different values.
    varies_in_stack: bool = True
    # The knob that this one adjusts; alone it does nothing.
    adjusts: str | None = None
    default: Any = None

    def fault(self, value: Any) -> str | None:
        """The rule that the value breaks, if any."""
        if value is None:
            return None
        if self.choices:
            if value in self.choices and isinstance(value, bool) == (self.kind is bool):
                return None
            names = [str(choice) for choice in self.choices]
            return f"must be one of {', '.join(names)}; got {value!r}.{did_you_mean(value, names)}"
        if self.kind not in (int, float):
            return None
        if isinstance(value, bool) or not isinstance(value, Integral if self.kind is int else Real):
            return f"must be a {'whole ' * (self.kind is int)}number; got {value!r}."
        if not self.least <= float(value) < self.below:
            limit = "" if self.below == math.inf else f" and below {self.below:.4g}"
            return f"must be at least {self.least:g}{limit}; got {value!r}."
        return None


def _log(low: float, high: float) -> dict[str, Any]:
    return {"low": low, "high": high, "log": True}


def _upto(high: float) -> dict[str, Any]:
    return {"low": 0, "high": high}


def _choice(name: str, meaning: str, *choices: Any, **fields: Any) -> Knob:
    kind = type(choices[0])
    return Knob(name, meaning, list(choices), kind, choices, varies_in_stack=False, **fields)


def _table(*knobs: Knob) -> dict[str, Knob]:
    return {knob.name: knob for knob in knobs}


_UP_TO_ONE = math.nextafter(1, 2)

# fmt: off
KNOBS = _table(
    Knob("l1", "λ·Σ|w| beside the mean loss; gives exact zeros", _log(1e-7, 1e-2)),
    Knob("l2", "λ·Σw² beside the mean loss", _log(1e-6, 1e-1)),
    Knob("l0", "λ times the expected number of open gates, one a weight", _log(1e-7, 1e-3),
         models=OURS),
    Knob("weight_decay", "decoupled decay, as in AdamW", _log(1e-4, 1)),
    Knob("max_norm", "radius of the ball that holds each unit's incoming weights", _log(0.5, 5),
         least=1e-6),
    _choice("max_norm_order", "the norm of that ball", 2, 1, adjusts="max_norm", default=2),
    _choice("regularize_biases", "penalize and decay biases and norm parameters too", False, True,
            default=False),
    Knob("dropout", "probability of dropping a hidden unit", _upto(0.6), below=1),
    Knob("input_dropout", "probability of dropping an input", _upto(0.3), below=1),
    Knob("dropconnect", "probability of dropping a weight", _upto(0.5), below=1, models=OURS),
    _choice("norm", "normalization of hidden units", "none", "batch", "layer", "group", "rms"),
    Knob("norm_groups", "groups in group norm", [2, 4, 8], int, least=1, varies_in_stack=False,
         adjusts="norm", default=4),
    Knob("norm_momentum", "weight of each batch in batch norm's running statistics",
         [0.01, 0.1, 0.3], least=1e-6, below=_UP_TO_ONE, varies_in_stack=False, adjusts="norm",
         default=0.1),
    _choice("norm_position", "where the norm sits, relative to the activation", "before", "after",
            adjusts="norm", models=BUILT_IN, default="before"),
    _choice("input_scaling", "how inputs are scaled, fitted on training rows",
            "none", "standard", "minmax", "robust", "winsorized", "quantile", "whiten",
            models=OURS),
    Knob("input_noise", "standard deviation of Gaussian noise on the scaled inputs", _upto(0.5)),
    Knob("mixup", "α of the Beta(α, α) that blends two rows", _log(0.05, 1), models=OURS),
    Knob("cutmix", "α of the Beta(α, α) that splices two rows or images", _log(0.05, 1),
         models=OURS),
    Knob("cutout", "share of each row, or of each image's area, that is blanked", _upto(0.4),
         below=1),
    Knob("flip", "probability of mirroring an image", [0, 0.5], below=_UP_TO_ONE, models=IMAGES),
    Knob("shift", "the most pixels that an image moves", _upto(4), int, models=IMAGES),
    Knob("label_smoothing", "share of each label spread over all classes", _upto(0.2), below=1),
    Knob("weight_averaging", "decay of the moving average of weights that is scored",
         [0.9, 0.99, 0.999], below=1),
)

# Arguments of our modules that aren't regularizers. A study searches them as `model.NAME`.
ARGUMENTS = _table(
    Knob("width", "units in each hidden layer; channels in ConvNet's first block", kind=int,
         least=1, models=BUILT_IN, varies_in_stack=False, default=128),
    Knob("depth", "hidden layers; ConvNet's blocks", kind=int, models=BUILT_IN,
         varies_in_stack=False, default=2),
    _choice("activation", "the hidden activation", "relu", "gelu", "silu", "selu", "tanh",
            "sigmoid", models=BUILT_IN, default="relu"),
    Knob("bins", "piecewise-linear bins that embed each numeric input; 0 is none", kind=int,
         below=257, models=("mlp",), varies_in_stack=False, default=0),
    Knob("lr", "learning rate", least=1e-12, models=OURS, default=1e-3),
    _choice("optimizer", "decay is decoupled under each", "adamw", "adam", "sgd", models=OURS,
            default="adamw"),
    Knob("momentum", "SGD's momentum, or Adam's β1", below=1, models=OURS, varies_in_stack=False,
         default=0.9),
    Knob("beta2", "Adam's β2", below=1, models=OURS, varies_in_stack=False, default=0.999),
    _choice("schedule", "the learning rate's course; cosine has a short warm-up", "constant",
            "cosine", models=OURS, default="constant"),
    _choice("loss", "the training loss; by default it follows the task", "cross_entropy",
            "squared_error", "kl", "hinge", models=OURS),
    Knob("class_weight", "`balanced`, or a list with a weight for each class", kind=object,
         models=OURS, varies_in_stack=False),
)
# fmt: on

# What our modules can log on validation rows as `val_NAME`, beside `val_loss`.
METRICS = {
    "classification": ("accuracy", "balanced_accuracy", "auroc"),
    "regression": ("rmse", "mae"),
}


def check_values(values: Mapping[str, Any], table: Mapping[str, Knob] = KNOBS) -> None:
    """Raise one error that lists every unknown name and illegal value."""
    faults = []
    for name, value in values.items():
        if name not in table:
            faults.append(f"{name} is not a knob.{did_you_mean(name, table)}")
        elif fault := table[name].fault(value):
            faults.append(f"{name} {fault}")
    if faults:
        raise InputError("\n".join(faults))


def active_regularizers(params: Mapping[str, Any]) -> list[str]:
    """The regularizers that these params switch on. Input scaling is preprocessing, not one."""
    return [
        name
        for name, value in params.items()
        if name in KNOBS
        and name not in ("input_scaling", "regularize_biases")
        and not KNOBS[name].adjusts
        and value is not None
    ]


def has_effect(name: str, value: Any, *, built_in: bool) -> bool:
    """Some knobs take the place of a user's own setting, so that even 0 or `none` is a change."""
    replaces = not built_in and name in ("dropout", "weight_decay", "label_smoothing", "norm")
    return value is not None and (replaces or name == "input_scaling" or value not in (0, "none"))

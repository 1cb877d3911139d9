"""What our modules take as arguments, and how those become plain hyperparameters."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
from pytorch_lightning.utilities.parsing import get_init_args
from torch import Tensor

from regsearch.errors import InputError
from regsearch.knobs import ARGUMENTS, BUILT_IN, KNOBS, METRICS, Knob, ModelKind, check_values

_OPTIONS = (
    Knob("task", "what the outputs mean", kind=str, choices=tuple(METRICS)),
    Knob("out_features", "classes, or targets", kind=int, least=1),
    Knob("in_features", "inputs in a row", kind=int, least=1),
    Knob("in_channels", "channels in an image", kind=int, least=1, models=("convnet",)),
    Knob("numeric", "the inputs that are numbers, where others are 0/1 flags", kind=object),
    Knob("patience", "validations without a better val_loss before the fit stops", kind=int),
    Knob("seed", "gives each regularizer a random stream of its own", kind=int),
    Knob("include", "patterns of the layers to regularize", kind=object),
    Knob("exclude", "patterns of the layers to spare", kind=object),
)
TABLE = KNOBS | ARGUMENTS | {option.name: option for option in _OPTIONS}


def defaults(kind: ModelKind) -> dict[str, Any]:
    return {name: knob.default for name, knob in TABLE.items() if kind in knob.models}


def plain(value: Any) -> Any:
    """Arrays and NumPy's scalars as Python's own: a checkpoint with those in it won't load."""
    if isinstance(value, np.ndarray | np.generic | Tensor):
        return value.tolist()
    if isinstance(value, range):
        return list(value)
    if type(value) in (list, tuple):
        return type(value)(plain(item) for item in value)
    return value


def is_plain(value: Any) -> bool:
    if type(value) in (list, tuple):
        return all(is_plain(item) for item in value)
    if type(value) is dict:
        return is_plain(list(value.items()))
    return value is None or type(value) in (bool, int, float, str)


def resolve(
    kind: ModelKind, current: Mapping[str, Any], given: Mapping[str, Any]
) -> dict[str, Any]:
    """The settings after these changes, all checked. None means the default."""
    given = {name: plain(value) for name, value in given.items()}
    check_values(given, TABLE)
    settings, faults = dict(current), []
    for name, value in given.items():
        knob = TABLE[name]
        if kind in knob.models:
            settings[name] = knob.default if value is None else value
        elif value not in (None, 0, knob.default):
            model = f"regsearch's {kind}" if kind in BUILT_IN else "a network of your own"
            faults.append(f"{name} doesn't apply to {model}; got {value!r}.")
    if settings["task"] is None:
        settings["task"] = "regression" if settings["out_features"] == 1 else "classification"
    if settings["task"] == "regression":
        if settings["loss"] not in (None, "squared_error"):
            faults.append(f"loss must be squared_error for regression; got {settings['loss']!r}.")
        if settings["class_weight"] is not None:
            faults.append("class_weight is for classification; the task is regression.")
    elif settings["out_features"] == 1:
        faults.append("Classification needs an output for each class; got out_features=1.")
    if faults:
        raise InputError("\n".join(faults))
    return settings


def outermost_arguments(module: object) -> dict[str, Any]:
    """The plain values that the module's own class was called with. For use in `__init__`."""
    arguments: dict[str, Any] = {}
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name == "__init__" and frame.f_locals.get("self") is module:
            arguments = get_init_args(frame)
    return {
        name: plain(value)
        for name, value in arguments.items()
        if not isinstance(value, Tensor | np.ndarray) and is_plain(plain(value))
    }


def takes_any_keyword(kind: type) -> bool:
    return inspect.getfullargspec(kind.__init__).varkw is not None  # type: ignore[misc]

"""The sizes of a study's data, as a module is told them and a checkpoint keeps them."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

from torch import Tensor

from regsearch.regularizers.input_scaling import InputScaler

# The names under which a constructor may ask for the data's sizes.
FEATURES = ("in_features", "input_dim", "input_size", "in_dim", "n_features", "num_features")
CHANNELS = ("in_channels", "input_channels", "in_chans")
SHAPES = ("input_shape", "in_shape")
OUTPUTS = ("out_features", "output_dim", "output_size", "out_dim", "n_outputs", "num_outputs")
CLASSES = ("num_classes", "n_classes", "num_labels")


@dataclass(frozen=True)
class Shape:
    """What a module may need to know of its data."""

    # Of one row: (features,) or (channels, height, width).
    inputs: tuple[int, ...]
    outputs: int
    task: str
    numeric: list[int] | None = None

    def sizes(self) -> dict[str, Any]:
        return (
            dict.fromkeys(FEATURES, prod(self.inputs))
            | dict.fromkeys(CHANNELS, self.inputs[0])
            | dict.fromkeys(SHAPES, tuple(self.inputs))
            | dict.fromkeys(OUTPUTS + CLASSES, self.outputs)
        )

    def scaler(self) -> InputScaler:
        """Unfitted, for a module that has no preprocessing of ours inside it."""
        return InputScaler(self.inputs[0], "standard", self.numeric)


def shape_of(checkpoint: Mapping[str, Any]) -> Shape | None:
    saved = checkpoint["regsearch"].get("shape")
    return Shape(**saved) if saved else None


def scaled(scaler: InputScaler, x: Tensor) -> Tensor:
    # Plain strides, or a convolution's output would refuse the module's own `view`.
    return scaler(x).flatten().view(x.shape)

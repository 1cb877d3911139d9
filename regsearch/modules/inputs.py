"""Input knobs and label smoothing, for a module whose batches and loss are its own."""

import copy
import re
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from regsearch.errors import InputError
from regsearch.modules.layers import EMBEDDINGS, Layers
from regsearch.modules.patching import assign, wrap
from regsearch.regularizers.base import Batch, Regularizer
from regsearch.regularizers.chain import REGULARIZERS, Chain

# The knobs that change the inputs.
INPUT_KNOBS = tuple(
    kind.knob
    for kind in REGULARIZERS
    if kind.augment is not Regularizer.augment and kind.knob != "label_smoothing"
)
IMAGE_KNOBS = ("flip", "shift")

_INPUT_KEY = re.compile(r"x|(inputs?|images?|imgs?|features?|pixel|tokens?)(_\w+)?")
_OTHER_KEY = re.compile(r"y(_\w+)?|.*(label|target|mask|weight|length|index).*")


def check_images(chain: Chain, x: Tensor) -> None:
    for link in chain.links:
        if link.knob in IMAGE_KNOBS and x.dim() != 4:
            raise InputError(
                f"{link.knob} needs images, (B, C, H, W); the inputs have shape {tuple(x.shape)}."
            )


def cross_entropies(layers: Layers) -> dict[str, nn.CrossEntropyLoss]:
    return {
        name: loss
        for name, loss in layers.distinct.items()
        if isinstance(loss, nn.CrossEntropyLoss)
    }


def _input_key(batch: Mapping[Any, Any]) -> Any:
    """A key that says it is the input; or else the first table of numbers that isn't a label."""
    keys = [key for key in batch if not _OTHER_KEY.fullmatch(str(key).lower())]
    named = [key for key in keys if _INPUT_KEY.fullmatch(str(key).lower())]
    tables = [key for key in keys if isinstance(batch[key], Tensor) and batch[key].dim() > 1]
    for candidates in (named, tables):
        floats = [key for key in candidates if _is_float(batch[key])]
        if candidates:
            return (floats or candidates)[0]
    raise InputError(
        f"Input knobs can't tell which of the batch's keys is the input: {list(batch)}. "
        "Name it `x`, `input`, `image` or `features`."
    )


def _is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def change_input(batch: Any, change: Callable[[Tensor], Tensor]) -> Any:
    """A copy of the batch with its input changed: a tuple's first item, or a dict's by its key."""
    if isinstance(batch, tuple | list) and batch:
        items = [change_input(batch[0], change), *batch[1:]]
        return getattr(batch, "_make", type(batch))(items)
    if isinstance(batch, Tensor):
        return change(batch)
    if isinstance(batch, Mapping):
        key = _input_key(batch)
        changed: Any = copy.copy(batch)
        changed[key] = change_input(batch[key], change)
        return changed
    raise InputError(
        f"Input knobs need a tensor in a tuple or a dict; found {type(batch).__name__}."
    )


class TrainingInputs:
    """Wraps `training_step`: what a callback returns is dropped, and a tuple can't be edited."""

    def __init__(
        self, undo: ExitStack, layers: Layers, chain: Chain, smoothing: float | None
    ) -> None:
        self.chain, self.smoothing = chain, smoothing
        self.knobs = [knob for knob in INPUT_KNOBS if knob in chain]
        self.only_moves_pixels = set(self.knobs) <= {*IMAGE_KNOBS, "cutout"}
        self.losses = [] if smoothing is None else list(cross_entropies(layers).values())
        weighted = layers.weighted().values()
        self.embedding = next((layer for layer in weighted if isinstance(layer, EMBEDDINGS)), None)
        if self.knobs or self.losses:
            wrap(undo, layers.module, "training_step", self._around_step)

    def _around_step(self, step: Callable[..., Any], batch: Any, *args: Any, **kwargs: Any) -> Any:
        # For this step only: validation must score the same loss whatever the knobs are.
        with ExitStack() as undo:
            for loss in self.losses:
                assign(undo, loss, "label_smoothing", self.smoothing)
            if self.knobs:
                if isinstance(batch, Tensor):
                    raise InputError(
                        f"{self.knobs[0]} needs tuple or dict batches. A bare tensor is its own "
                        "target, which would be changed along with it."
                    )
                batch = change_input(batch, lambda x: self._change(undo, x))
            return step(batch, *args, **kwargs)

    def _augment(self, x: Tensor) -> Tensor:
        return self.chain.augment(Batch(x.unsqueeze(0))).x.squeeze(0)

    def _change(self, undo: ExitStack, x: Tensor) -> Tensor:
        check_images(self.chain, x)
        if x.is_floating_point() or (self.only_moves_pixels and x.dim() == 4):
            return self._augment(x if x.layout == torch.strided else x.to_dense())
        if self.embedding is None or x.dtype not in (torch.int32, torch.int64):
            raise InputError(
                f"{', '.join(self.knobs)}: the inputs must be floats, or tokens for an "
                f"nn.Embedding; they are {x.dtype}."
            )
        undo.enter_context(
            self.embedding.register_forward_hook(lambda _, __, vectors: self._augment(vectors))
        )
        return x

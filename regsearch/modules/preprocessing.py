"""The part of `RegularizedModule` that is fitted to the training rows before training starts."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from lightning_fabric.utilities.data import sized_len
from pytorch_lightning.utilities.seed import isolate_rng
from torch import Tensor, nn
from torch.nn import functional

from regsearch.errors import InputError
from regsearch.modules.configured import ConfiguredModule
from regsearch.modules.loaders import loader_of
from regsearch.regularizers.input_scaling import (
    SAMPLE_ROWS,
    InputScaler,
    TargetScaler,
    sample_stride,
)
from regsearch.stack.losses import class_weights


def is_sparse(x: Tensor) -> bool:
    return x.layout != torch.strided


def split_batch(batch: Any) -> tuple[Tensor, Tensor]:
    if not (isinstance(batch, tuple | list) and len(batch) == 2):
        size = f" of {len(batch)}" if isinstance(batch, tuple | list) else ""
        raise InputError(f"A batch must be (x, y); got a {type(batch).__name__}{size}.")
    x, y = batch
    if not (isinstance(x, Tensor) and isinstance(y, Tensor)):
        kinds = f"({type(x).__name__}, {type(y).__name__})"
        raise InputError(f"A batch must be (x, y), both tensors; got {kinds}.")
    return x, y


def as_targets(y: Tensor, task: str) -> Tensor:
    """Values (B, outputs), probabilities (B, C), or class numbers (B,)."""
    y = y.reshape(len(y), -1)
    if task == "classification" and y.shape[1] == 1:
        return y[:, 0].long()
    return y if y.is_floating_point() else y.float()


def training_sample(loader: Iterable[Any]) -> tuple[Tensor, Tensor]:
    """Evenly spaced inputs, and every target. Of a loader with no length, only the start."""
    inputs: list[Tensor] = []
    batches, targets, rows, stride = sized_len(loader), [], 0, 1
    # Shuffling here mustn't change what the fit goes on to draw.
    with isolate_rng(include_cuda=False):
        iterator = iter(loader)
        if iterator is loader:
            raise InputError(
                "These training batches can be read only once. Call `fit_preprocessing(x, y)` "
                "first, or use a DataLoader."
            )
        for batch in iterator:
            x, y = split_batch(batch)
            if not inputs:
                stride = sample_stride((batches or 1) * len(x), x.shape[1:].numel())
            if not is_sparse(x):
                inputs.append(x[-rows % stride :: stride].clone())
            elif not inputs:
                inputs.append(x)
            targets.append(y)
            rows += len(y)
            if batches is None and rows >= SAMPLE_ROWS:
                break
    if not rows:
        raise InputError("The training loader gave no rows.")
    return inputs[0] if len(inputs) == 1 else torch.cat(inputs), torch.cat(targets)


class PreprocessingModule(ConfiguredModule):
    network: nn.Module

    def __init__(self, given: Mapping[str, Any]) -> None:
        super().__init__(given)
        # A subclass's scaler is made when a batch or a checkpoint shows the number of features.
        self.scaler: nn.Module = nn.Identity()
        self.target = TargetScaler()
        self._class_counts: Tensor | None = None
        self._class_weights: Tensor | None = None

    def _scaling(self) -> str | None:
        method = self._settings["input_scaling"]
        return None if method == "none" else method

    def _make_scaler(self, features: int) -> None:
        if (method := self._scaling()) and not isinstance(self.scaler, InputScaler):
            scaler = InputScaler(features, method, self._settings["numeric"])
            self.scaler = scaler.to(self.target.mean)

    def _settings_changed(self, names: set[str]) -> None:
        self._class_weights = None
        if names & {"input_scaling", "numeric"}:
            self.scaler = nn.Identity()

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        if (center := state_dict.get(f"{prefix}scaler.center")) is not None:
            self._make_scaler(len(center))
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def _arrange(self, x: Tensor) -> Tensor:
        """A batch, with its features or channels on axis 1."""
        return x

    def scale(self, x: Tensor) -> Tensor:
        """Raw features -> what the network is given."""
        return self.scaler(self._arrange(x.to_dense()))

    def fit_preprocessing(self, x: Any, y: Any) -> None:
        """Fit the scaling of inputs and target, and the class weights, to these training rows.

        Otherwise a fit starts by doing so from its training loader.
        """
        x, y = torch.as_tensor(x), torch.as_tensor(y)
        self._fit_inputs(x if is_sparse(x) else x[:: sample_stride(len(x), x.shape[1:].numel())])
        self._fit_targets(y, refit=True)

    def _fit_inputs(self, x: Tensor) -> None:
        if not self._scaling():
            return
        self._make_scaler(x.shape[1])
        assert isinstance(self.scaler, InputScaler)
        if not is_sparse(x):
            self.scaler.fit(x)
        elif self.scaler.method in ("none", "standard"):
            # Centring would fill in the zeros, so the scaler stays the identity that it starts as.
            self.scaler.fitted.fill_(True)
        else:
            raise InputError(f"Sparse inputs can't be scaled; got {self.scaler.method!r} scaling.")

    def _fit_targets(self, y: Tensor, *, refit: bool) -> None:
        y = as_targets(y, self.task).cpu()
        if self.task == "classification":
            self._class_counts = y.sum(0) if y.is_floating_point() else torch.bincount(y).float()
            self._class_weights = None
        elif refit or not self.target.fitted:
            self.target.fit(y)

    def _fit_from_loader(self) -> None:
        inputs = self._scaling() and not getattr(self.scaler, "fitted", False)
        if self.task == "regression":
            targets = not self.target.fitted
        else:
            targets = self._settings["class_weight"] == "balanced" and self._class_counts is None
        if not (inputs or targets):
            return
        x, y = training_sample(loader_of(self.trainer, "fit"))
        if inputs:
            self._fit_inputs(x)
        self._fit_targets(y, refit=False)
        if self.trainer.world_size > 1:
            # Ranks may still have been given different rows.
            buffers = [buffer.cpu() for buffer in self.buffers()]
            first = self.trainer.strategy.broadcast((buffers, self._class_counts))
            self._class_counts = first[1]
            for buffer, value in zip(self.buffers(), first[0], strict=True):
                buffer.copy_(value)

    def weights_of_classes(self, classes: int) -> Tensor | None:
        """(classes,), as `class_weight` asks."""
        given = self._settings["class_weight"]
        if given is not None and self._class_weights is None:
            counts = torch.ones(classes) if self._class_counts is None else self._class_counts
            counts = functional.pad(counts, (0, classes - len(counts)))
            self._class_weights = class_weights(given, counts)
        if self._class_weights is not None:
            self._class_weights = self._class_weights.to(self.device)
        return self._class_weights

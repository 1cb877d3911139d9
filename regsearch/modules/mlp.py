"""A multilayer perceptron for tables and bags of words."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from regsearch.errors import InputError
from regsearch.knobs import ARGUMENTS
from regsearch.modules.built_in import BuiltInModule
from regsearch.modules.preprocessing import is_sparse
from regsearch.regularizers.input_scaling import InputScaler
from regsearch.stack.plain import BinEmbedding, mlp_layers


class MLP(BuiltInModule):
    """With only a width, a depth and a rate: a ReLU network on standardized inputs, under AdamW.

        MLP(in_features=20, out_features=2, dropout=0.2, norm="layer", l2=1e-4)

    Args:
        out_features: The number of classes, or of targets.
        task: "classification" or "regression". By default regression if `out_features` is 1.
        numeric: The columns that hold numbers, if the rest are 0/1 flags that need no scaling.
        depth: Hidden layers; 0 is a linear model.
        bins: Piecewise-linear bins that embed each number.
        **knobs: Everything else that `RegularizedModule` takes.
    """

    regsearch_kind = "mlp"
    network: nn.Sequential

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        task: str | None = None,
        numeric: Sequence[int] | None = None,
        width: int = ARGUMENTS["width"].default,
        depth: int = ARGUMENTS["depth"].default,
        activation: str = ARGUMENTS["activation"].default,
        bins: int = ARGUMENTS["bins"].default,
        lr: float = ARGUMENTS["lr"].default,
        patience: int | None = None,
        seed: int | None = None,
        **knobs: Any,
    ) -> None:
        super().__init__(
            in_features=in_features,
            out_features=out_features,
            task=task,
            numeric=numeric,
            width=width,
            depth=depth,
            activation=activation,
            bins=bins,
            lr=lr,
            patience=patience,
            seed=seed,
            **knobs,
        )

    def _layers(self) -> nn.Sequential:
        return mlp_layers(self._settings)

    def _arrange(self, x: Tensor) -> Tensor:
        features = self._settings["in_features"]
        if x.shape[1:].numel() != features:
            raise InputError(f"Each row must hold {features} values; got shape {tuple(x.shape)}.")
        return x if x.dim() == 2 else x.reshape(len(x), features)

    def scale(self, x: Tensor) -> Tensor:
        if is_sparse(x) and self._takes_sparse(x):
            return self._arrange(x).to(self.target.mean.dtype)
        return super().scale(x)

    def _takes_sparse(self, x: Tensor) -> bool:
        scaler = self.scaler
        assert isinstance(scaler, InputScaler)
        return (
            isinstance(self.network[0], nn.Linear)
            and self.target.mean.element_size() >= 4
            and not torch.is_autocast_enabled(x.device.type)
            and scaler.method in ("none", "standard")
            and not scaler.center.any()
            and bool((scaler.factor == 1).all())
        )

    def _fit_inputs(self, x: Tensor) -> None:
        self._arrange(x)
        # Not flattened, so that the scaler can tell images, whose pixels share one scale.
        super()._fit_inputs(x)
        if isinstance(embedding := self.network[0], BinEmbedding) and not is_sparse(x):
            embedding.fit(self.scale(x.to(embedding.slope.device)))

"""One ordinary MLP. A stack is built from these, and each of its members is saved as one."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from regsearch.regularizers.input_scaling import InputScaler, TargetScaler, quantiles
from regsearch.regularizers.norm import norm_layer

ACTIVATIONS: dict[str, type[nn.Module]] = {
    "relu": nn.ReLU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "selu": nn.SELU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
}


class DropoutSite(nn.Identity):
    """Where the `dropout` knob acts in a built-in network."""


def embed(x: Tensor, columns: Tensor, slope: Tensor, offset: Tensor) -> Tensor:
    """(..., d), (n,), (..., bins, n) twice -> (..., d + bins·n)."""
    ramps = torch.addcmul(offset, x.index_select(-1, columns).unsqueeze(-2), slope)
    return torch.cat([x, ramps.clamp_(-1, 1).flatten(-2)], dim=-1)


class BinEmbedding(nn.Module):
    """Beside the inputs, a ramp over each quantile bin of each number (Gorishniy et al. 2022)."""

    columns: Tensor
    slope: Tensor
    offset: Tensor

    def __init__(self, features: int, bins: int, numeric: Sequence[int] | None) -> None:
        super().__init__()
        columns = torch.tensor(range(features) if numeric is None else numeric, dtype=torch.long)
        self.out_features = features + bins * len(columns)
        self.register_buffer("columns", columns, persistent=False)
        self.register_buffer("slope", torch.zeros(bins, len(columns)))
        self.register_buffer("offset", torch.zeros(bins, len(columns)))
        self.fit(torch.linspace(-2, 2, 2)[:, None].expand(2, features))

    @torch.no_grad()
    def fit(self, x: Tensor) -> None:
        """(rows, d), already scaled. A bin that ties leave empty gives 0."""
        edges = quantiles(x[:, self.columns], torch.linspace(0, 1, len(self.slope) + 1))
        width = edges.diff(dim=0)
        self.slope.copy_(torch.where(width > 1e-6, 2 / width, 0))
        self.offset.copy_(-self.slope * (edges[:-1] + width / 2))

    def forward(self, x: Tensor) -> Tensor:
        return embed(x, self.columns, self.slope, self.offset)


def activation_layers(settings: Mapping[str, Any], units: int, spatial: int = 0) -> list[nn.Module]:
    """What follows a hidden linear or convolutional layer."""
    pair = [norm_layer(settings, units, spatial=spatial), ACTIVATIONS[settings["activation"]]()]
    return pair[::-1] if settings.get("norm_position") == "after" else pair


def mlp_layers(settings: Mapping[str, Any]) -> nn.Sequential:
    """The network for these arguments of `MLP`, from scaled inputs to logits."""
    layers: list[nn.Module] = []
    size = settings["in_features"]
    if settings["bins"]:
        layers.append(embedding := BinEmbedding(size, settings["bins"], settings["numeric"]))
        size = embedding.out_features
    for _ in range(settings["depth"]):
        layers.append(nn.Linear(size, settings["width"]))
        size = settings["width"]
        layers += [*activation_layers(settings, size), DropoutSite()]
    return nn.Sequential(*layers, nn.Linear(size, settings["out_features"]))


class PlainMLP(nn.Module):
    """`MLP` without Lightning: the same tensors under the same names, and the same outputs."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        super().__init__()
        self.task = settings["task"]
        method = settings.get("input_scaling") or "standard"
        self.scaler = InputScaler(settings["in_features"], method, settings["numeric"])
        self.target = TargetScaler()
        self.network = mlp_layers(settings)

    def forward(self, x: Tensor) -> Tensor:
        return self.target.restore(self.network(self.scaler(x.flatten(1))))

"""Normalization of hidden units. It is a layer, so it can't vary inside a stack."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from regsearch.knobs import KNOBS

EPSILON = 1e-5


class ChannelRMSNorm(nn.Module):
    """RMS norm of whole feature maps, (B, C, ...), with a gain for each channel."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels))

    def forward(self, x: Tensor) -> Tensor:
        gain = self.weight.view(-1, *[1] * (x.dim() - 2))
        return functional.rms_norm(x, x.shape[1:], eps=EPSILON) * gain


def group_count(wanted: int, units: int, spatial: int) -> int:
    """Outside an image, a group of one unit has no variance and would pass nothing on."""
    groups = math.gcd(wanted, units)
    return 1 if groups == units and spatial < 2 else groups


def norm_layer(knobs: Mapping[str, Any], units: int, *, spatial: int = 0) -> nn.Module:
    """The layer that `norm` names, for (B, units) with `spatial` more axes after them."""
    match knobs.get("norm"):
        case "batch":
            kind = (nn.BatchNorm1d, nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)[spatial]
            return kind(
                units, momentum=knobs.get("norm_momentum") or KNOBS["norm_momentum"].default
            )
        case "layer":
            return nn.GroupNorm(1, units) if spatial else nn.LayerNorm(units)
        case "group":
            groups = knobs.get("norm_groups") or KNOBS["norm_groups"].default
            return nn.GroupNorm(group_count(groups, units, spatial), units)
        case "rms":
            return ChannelRMSNorm(units) if spatial else nn.RMSNorm(units, eps=EPSILON)
    return nn.Identity()

"""Blanking part of each input (DeVries and Taylor 2017; for tables, Kadra et al. 2021)."""

from dataclasses import replace

import torch
from torch import Tensor

from regsearch.regularizers.base import Batch, Regularizer


def patch(owner: Regularizer, x: Tensor, share: Tensor) -> Tensor:
    """A random `share`, (K, B or 1), of each input in `x`, as a mask that broadcasts over `x`.

    In an image, (K, B, C, H, W), it is a box; in anything else, scattered entries.
    """
    rows = x.shape[1]
    if x.dim() != 5:
        entries = x[0, 0].numel()
        rank = owner.uniform(rows, entries).argsort(-1)
        # Rounded at random, so that the expected share is exact however few entries there are.
        count = (share * entries + owner.uniform(rows)).floor()
        return (rank < count[..., None]).view(-1, *x.shape[1:])
    spans = []
    for size in x.shape[-2:]:
        side = (share.sqrt() * size).round()[..., None]
        start = (owner.uniform(rows, 1) * (size - side + 1)).floor()
        place = torch.arange(size, device=x.device)
        spans.append((place >= start) & (place < start + side))
    return spans[0][:, :, None, :, None] & spans[1][:, :, None, None, :]


class Cutout(Regularizer):
    knob = "cutout"

    def augment(self, batch: Batch) -> Batch:
        return replace(batch, x=batch.x * ~patch(self, batch.x, self.strength(2)))

"""Moving images by whole pixels, with the edge repeated into the gap."""

from dataclasses import replace

import torch
from torch import Tensor

from regsearch.regularizers.base import Batch, Regularizer


def _moved(x: Tensor, axis: int, offset: Tensor) -> Tensor:
    """(K or 1, B, C, H, W), 3 or 4, (K, B, 1) -> (K, B, C, H, W)."""
    x, size = x.expand(len(offset), *x.shape[1:]), x.shape[axis]
    source = (torch.arange(size, device=x.device) + offset).clamp(0, size - 1).long()
    source = source[:, :, None, :, None] if axis == 3 else source[:, :, None, None, :]
    return x.gather(axis, source.expand_as(x))


class Shift(Regularizer):
    knob = "shift"

    def augment(self, batch: Batch) -> Batch:
        most, images = self.strength(), [batch.x, *batch.aligned]
        for axis in (3, 4):
            offset = (self.uniform(1, batch.x.shape[1], 1) * (2 * most + 1)).floor() - most
            pixel = batch.x.shape[axis]
            images = [_moved(x, axis, offset * (x.shape[axis] // pixel)) for x in images]
        return replace(batch, x=images[0], aligned=tuple(images[1:]))

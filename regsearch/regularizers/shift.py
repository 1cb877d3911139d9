"""Moving images by whole pixels, with the edge repeated into the gap."""

from dataclasses import replace

import torch

from regsearch.regularizers.base import Batch, Regularizer


class Shift(Regularizer):
    knob = "shift"

    def augment(self, batch: Batch) -> Batch:
        most = self.strength()
        x = batch.x.expand(len(most), *batch.x.shape[1:])
        for axis in (3, 4):
            size = x.shape[axis]
            offset = (self.uniform(1, x.shape[1], 1) * (2 * most + 1)).floor() - most
            source = (torch.arange(size, device=x.device) + offset).clamp(0, size - 1).long()
            source = source[:, :, None, :, None] if axis == 3 else source[:, :, None, None, :]
            x = x.gather(axis, source.expand_as(x))
        return replace(batch, x=x)

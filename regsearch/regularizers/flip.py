"""Mirroring images left to right."""

from dataclasses import replace

import torch

from regsearch.regularizers.base import Batch, Regularizer


class Flip(Regularizer):
    knob = "flip"

    def augment(self, batch: Batch) -> Batch:
        mirrored = self.uniform(1, batch.x.shape[1], 1, 1, 1) < self.strength(5)
        x, *aligned = (torch.where(mirrored, x.flip(-1), x) for x in (batch.x, *batch.aligned))
        return replace(batch, x=x, aligned=tuple(aligned))

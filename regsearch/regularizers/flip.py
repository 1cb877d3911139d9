"""Mirroring images left to right."""

from dataclasses import replace

import torch

from regsearch.regularizers.base import Batch, Regularizer


class Flip(Regularizer):
    knob = "flip"

    def augment(self, batch: Batch) -> Batch:
        x = batch.x
        mirrored = self.uniform(1, x.shape[1], 1, 1, 1) < self.strength(5)
        return replace(batch, x=torch.where(mirrored, x.flip(-1), x))

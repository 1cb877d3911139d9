"""Gaussian noise on the inputs (Bishop 1995)."""

import torch

from regsearch.regularizers.base import Batch, Regularizer


class InputNoise(Regularizer):
    knob = "input_noise"

    def augment(self, batch: Batch) -> Batch:
        x = batch.x
        noise = torch.randn((1, *x.shape[1:]), generator=self.generator, device=self.device)
        return Batch(torch.addcmul(x, noise, self.strength(x.dim())).type_as(x), batch.y)

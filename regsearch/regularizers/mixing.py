"""Training on blends (Zhang et al. 2018) or splices (Yun et al. 2019) of two rows."""

import numpy as np
import torch
from torch import Tensor

from regsearch.regularizers.base import Batch, Regularizer
from regsearch.regularizers.cutout import patch

# One shared draw picks a level from each member's own table of this many quantiles.
QUANTILES = 256


class _Mixing(Regularizer):
    def partners(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Each row's partner, its target, and the partner's share (K, 1), from Beta(α, α)."""
        from scipy.special import betaincinv

        assert batch.y is not None, "mixing needs the labels"
        if "quantiles" not in self.state:
            # Beta(α, α) is symmetric, so the partner can take the smaller share. With α = 0
            # there are no quantiles, and the share is 0.
            levels = (np.arange(QUANTILES) + 0.5) / QUANTILES / 2
            alpha = self.strength(2).cpu().double().numpy()
            table = np.nan_to_num(betaincinv(alpha, alpha, levels)) * (alpha > 0)
            self.state["quantiles"] = torch.from_numpy(table).float().to(self.device)
        share = self.state["quantiles"][:, (self.uniform(1) * QUANTILES).long()]
        order = self.uniform(batch.x.shape[1]).argsort()
        return batch.x[:, order], batch.y[:, order], share


class Mixup(_Mixing):
    knob = "mixup"

    def augment(self, batch: Batch) -> Batch:
        other_x, other_y, share = self.partners(batch)
        assert batch.y is not None
        x = batch.x + share.view(-1, *[1] * (batch.x.dim() - 1)) * (other_x - batch.x)
        return Batch(x, batch.y + share[..., None] * (other_y - batch.y))


class CutMix(_Mixing):
    knob = "cutmix"

    def augment(self, batch: Batch) -> Batch:
        other_x, other_y, share = self.partners(batch)
        assert batch.y is not None
        mask = patch(self, batch.x, share)
        # Labels follow the share that was really swapped, after rounding.
        swapped = mask.flatten(2).float().mean(-1, keepdim=True)
        return Batch(torch.where(mask, other_x, batch.x), batch.y + swapped * (other_y - batch.y))

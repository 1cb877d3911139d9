"""Label smoothing (Szegedy et al. 2016)."""

from dataclasses import replace

from regsearch.regularizers.base import Batch, Regularizer


class LabelSmoothing(Regularizer):
    knob = "label_smoothing"

    def augment(self, batch: Batch) -> Batch:
        if batch.y is None:
            return batch
        share = self.strength()
        return replace(batch, y=batch.y * (1 - share) + share / batch.y.shape[-1])

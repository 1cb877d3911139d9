"""The answer to `Score` for modules that predict each test row."""

from collections.abc import Sequence

import numpy as np
import torch

from regsearch.data.dataset import Dataset
from regsearch.knobs import METRICS
from regsearch.stack.metrics import measure
from regsearch.training.messages import Score, Scored


def scored_rows(request: Score, each: Sequence[np.ndarray], dataset: Dataset) -> Scored:
    """`each` holds one checkpoint's predictions for the test rows."""
    mean = np.average(each, axis=0, weights=request.weights)
    truth = torch.from_numpy(dataset.y[dataset.test])
    return Scored(request.key, mean, measure(METRICS[dataset.task], torch.from_numpy(mean), truth))

"""Encoded rows with their splits. Workers import this, so it needs NumPy alone."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np


@dataclass(frozen=True)
class Fold:
    """Row numbers."""

    train: np.ndarray
    validation: np.ndarray


@dataclass(frozen=True)
class Dataset:
    # A table: float32 (rows, features), unscaled, NaN where a number is missing.
    # Text: a float32 scipy CSR array of that shape. Images: (rows, channels, height, width).
    x: Any
    # Classes: int64 (rows,), or float32 (rows, classes) for soft targets. Regression: float64.
    y: np.ndarray
    kind: Literal["table", "text", "images"]
    task: Literal["classification", "regression"]
    classes: tuple[Any, ...]
    # For each feature: the column that it comes from, and whether it is a quantity, not a 0/1 flag.
    sources: tuple[str, ...]
    numeric: np.ndarray
    folds: tuple[Fold, ...]
    test: np.ndarray
    # For each test row, the group or time block that a bootstrap must draw whole.
    test_blocks: np.ndarray | None
    fingerprint: str

    @property
    def out_features(self) -> int:
        return len(self.classes) or 1

    @property
    def development(self) -> np.ndarray:
        """Every row that is not a test row."""
        return np.setdiff1d(np.arange(len(self.y)), self.test)

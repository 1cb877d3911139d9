"""The Trainer's logger during a fit."""

from collections.abc import Mapping
from typing import Any

from pytorch_lightning.loggers.logger import DummyLogger

from regsearch.training.lightning.tally import scalars


class Recorder(DummyLogger):
    """Keeps the scalars that `log_metrics` is given, and ignores every other call."""

    def __init__(self, root: str) -> None:
        super().__init__()
        self._root = root
        self._sums: dict[str, tuple[float, int]] = {}

    @property
    def save_dir(self) -> str:
        return self._root

    log_dir = save_dir

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        for name, value in scalars(metrics).items():
            total, count = self._sums.get(name, (0.0, 0))
            self._sums[name] = total + value, count + 1

    def take(self) -> dict[str, float]:
        """The means since the last call."""
        sums, self._sums = self._sums, {}
        # Lightning adds this to all that it passes on from `self.log`.
        sums.pop("epoch", None)
        return {name: total / count for name, (total, count) in sums.items()}

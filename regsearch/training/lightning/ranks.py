"""Agreement between the ranks of a DDP group. Alone, a worker agrees with itself."""

from collections.abc import Mapping
from typing import TypeVar

import torch.distributed

from regsearch.training.messages import Slot

T = TypeVar("T")


def gather(value: T, slot: Slot) -> list[T]:
    """Every rank's value, on every rank."""
    values = [value] * slot.world_size
    if slot.world_size > 1:
        torch.distributed.all_gather_object(values, value)
    return values


def mean_over_ranks(metrics: Mapping[str, float], slot: Slot) -> dict[str, float]:
    """A metric that the module has synced is left as it is, and so is one that one rank logs."""
    columns: dict[str, list[float]] = {}
    for seen in gather(metrics, slot):
        for name, value in seen.items():
            columns.setdefault(name, []).append(value)
    return {name: sum(values) / len(values) for name, values in columns.items()}

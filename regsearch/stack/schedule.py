"""The course of the learning rate, and how an epoch is cut into batches."""

import math

WARM_UP = 0.05


def rate_factor(schedule: str, step: int, steps: int) -> float:
    """The share of the learning rate at a step, counted from 0, of so many."""
    if schedule == "constant":
        return 1.0
    progress = min((step + 0.5) / steps, 1)
    if progress < WARM_UP:
        return progress / WARM_UP
    return (1 + math.cos(math.pi * (progress - WARM_UP) / (1 - WARM_UP))) / 2


def batch_edges(rows: int, batch_size: int) -> list[int]:
    """Where batches start and end. Sizes differ by one at most, so no row is left alone or out."""
    batches = math.ceil(rows / batch_size)
    if batch_size > 1:
        batches = max(1, min(batches, rows // 2))
    return [rows * index // batches for index in range(batches + 1)]

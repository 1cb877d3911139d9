"""Which fits train together, and how many at once."""

import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from regsearch.data.dataset import Dataset
from regsearch.knobs import ARGUMENTS, KNOBS
from regsearch.search.sampling import count_points
from regsearch.spec.arguments import module_settings
from regsearch.spec.space import OneOf, Space
from regsearch.spec.study import StudySpec
from regsearch.training.messages import Ready

# On a CPU, a larger working set than this shares the cost of a step no better.
CPU_BYTES = 64e6
GPU_SHARE = 0.4
MOST_MEMBERS = 1024
# Knobs that slow the whole stack if any member has them on, slowest first.
COSTLY = ("l0", "dropconnect", "cutmix", "cutout", "l1", "mixup", "input_noise", "input_dropout")


def _varies(key: str) -> bool:
    knob = KNOBS.get(key) or (ARGUMENTS.get(key[6:]) if key.startswith("model.") else None)
    return knob is not None and knob.varies_in_stack


def shape_of(params: Mapping[str, Any]) -> str:
    """Equal for fits that can share a stack."""
    shape = {key: value for key, value in params.items() if not _varies(key) and value is not None}
    return json.dumps(shape, sort_keys=True)


class Stacking:
    def __init__(
        self, spec: StudySpec, dataset: Dataset | None, devices: Mapping[str, Ready]
    ) -> None:
        """`dataset` is None if this study doesn't stack."""
        self.spec, self.dataset, self.devices = spec, dataset, devices
        # Lowered when a stack runs out of memory.
        self.limit = MOST_MEMBERS

    def capacity(self, params: Mapping[str, Any]) -> int:
        """How many fits of this shape make a stack."""
        if (dataset := self.dataset) is None:
            return 1
        settings = module_settings(self.spec, params)
        inputs = math.prod(dataset.x.shape[1:]) + settings["bins"] * np.sum(dataset.numeric)
        sizes = [inputs, *[settings["width"]] * settings["depth"], dataset.out_features]
        weights = np.dot(sizes[:-1], sizes[1:])
        batch = params.get("train.batch_size") or self.spec.train.batch_size or 1
        sparse = dataset.kind == "text"
        units = min(batch, len(dataset.y)) * sum(sizes[sparse:])
        # A weight has a gradient, two moments and a direction; a unit, a few saved activations.
        member = 20 * weights + 12 * units
        cards = [d.gpu_memory for d in self.devices.values() if d.gpu_memory]
        room = GPU_SHARE * min(cards) / 4 if cards else CPU_BYTES
        members = min(room / member, MOST_MEMBERS)
        return max(1, min(round(members / len(dataset.folds)), self.limit))

    def shapes(self, space: Space) -> float:
        """How many kinds of stack the space can need."""
        fixed = {
            key: dimension
            for key, dimension in space.items()
            if not all(map(_varies, dimension.options if isinstance(dimension, OneOf) else [key]))
        }
        return count_points(fixed)

    def group(
        self, fits: Sequence[Mapping[str, Any]], spread: int, *, last: bool
    ) -> list[list[int]]:
        """Places in `fits`, in stacks of even size, the largest first.

        If they are the `last`, no later work will occupy a worker that runs out early.
        """
        shapes = defaultdict(list)
        for place, params in enumerate(fits):
            shapes[shape_of(params)].append(place)
        stacks = []
        for places in shapes.values():
            places.sort(key=lambda place: [not fits[place].get(knob) for knob in COSTLY])
            size = min(self.capacity(fits[places[0]]), math.ceil(len(fits) / max(spread, 1)))
            parts = np.array_split(places, math.ceil(len(places) / size))
            stacks += [part.tolist() for part in parts]
        stacks.sort(key=len, reverse=True)
        # The stacks of the final round are halved until every worker has one.
        whole = len(stacks) - len(stacks) % spread if last else len(stacks)
        done, final = stacks[:whole], stacks[whole:]
        while 0 < len(final) < spread and len(final[0]) > 1:
            half = len(final[0]) // 2
            final = sorted([*final[1:], final[0][half:], final[0][:half]], key=len, reverse=True)
        return done + final

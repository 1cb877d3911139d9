"""The search space as records. Keys are knobs, or `model.X`, `data.X` and `train.X`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Fixed:
    value: Any


@dataclass(frozen=True)
class Choice:
    values: tuple[Any, ...]


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    log: bool = False
    step: float | None = None
    integer: bool = False
    # Off (None), or in the range.
    optional: bool = False


@dataclass(frozen=True)
class OneOf:
    """Exactly one of the keys is drawn; the others are off. Its own key is only a label."""

    options: dict[str, Fixed | Choice | Range]


Dimension = Fixed | Choice | Range | OneOf
Space = dict[str, Dimension]


def leaves(space: Space) -> dict[str, Fixed | Choice | Range]:
    """Each key that a trial's resolved params can hold, with its dimension."""
    found: dict[str, Fixed | Choice | Range] = {}
    for key, dimension in space.items():
        found.update(dimension.options if isinstance(dimension, OneOf) else {key: dimension})
    return found


def parse_space(raw: Mapping[str, Any]) -> Space:
    """The space that a study file's `search` describes. One InputError lists every mistake."""
    # The parser is built on these records, so it can't be imported before them.
    from regsearch.spec.faults import Faults
    from regsearch.spec.space_parser import SpaceParser

    faults = Faults("search space")
    space = SpaceParser(faults).space(raw)
    faults.raise_if_any()
    return space


def dump_space(space: Space) -> dict[str, Any]:
    """The space as a study file writes it."""
    from regsearch.spec.space_parser import write_space

    return write_space(space)

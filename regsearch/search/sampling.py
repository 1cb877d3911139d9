"""From a search space to one trial's resolved values."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import optuna

from regsearch.knobs import KNOBS
from regsearch.spec.space import Choice, Dimension, Fixed, OneOf, Range, Space, parse_space

# What `suggest` draws unless told otherwise: the knobs that apply to any module.
GENERAL_SPACE = {
    name: KNOBS[name].search | {"optional": True}
    for name in ("dropout", "weight_decay", "max_norm")
}


def suggest(
    trial: optuna.trial.BaseTrial, search: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Draw knobs for `Regularize(**knobs)`. `search` is written as in a study file."""
    return draw(parse_space(GENERAL_SPACE if search is None else search), trial)


def draw(space: Space, trial: optuna.trial.BaseTrial) -> dict[str, Any]:
    params: dict[str, Any] = {}
    for key, dimension in space.items():
        if isinstance(dimension, OneOf):
            chosen = str(trial.suggest_categorical(key, list(dimension.options)))
            params |= dict.fromkeys(dimension.options)
            params[chosen] = _draw_one(chosen, dimension.options[chosen], trial)
        else:
            params[key] = _draw_one(key, dimension, trial)
    return params


def _draw_one(key: str, dimension: Fixed | Choice | Range, trial: optuna.trial.BaseTrial) -> Any:
    if isinstance(dimension, Fixed):
        return dimension.value
    if isinstance(dimension, Choice):
        labels = _labels(dimension)
        return dimension.values[labels.index(trial.suggest_categorical(key, labels))]
    if dimension.optional and not trial.suggest_categorical(_switch(key), [False, True]):
        return None
    low, high, step, log = dimension.low, dimension.high, dimension.step, dimension.log
    if dimension.integer:
        return trial.suggest_int(key, int(low), int(high), step=int(step or 1), log=log)
    value = trial.suggest_float(key, low, high, step=step, log=log)
    # Steps of 0.1 should give 0.3, not 0.30000000000000004.
    rounded = float(f"{value:.12g}")
    return rounded if low <= rounded <= high else value


def _switch(key: str) -> str:
    return f"{key} is on"


def _labels(choice: Choice) -> list[Any]:
    """Optuna stores only scalars."""
    scalar = bool | int | float | str | None
    return [value if isinstance(value, scalar) else repr(value) for value in choice.values]


def count_points(space: Space) -> float:
    """How many different trials the space holds; infinity if a range is continuous."""
    return math.prod(_count(dimension) for dimension in space.values())


def _count(dimension: Dimension) -> float:
    if isinstance(dimension, Fixed):
        return 1
    if isinstance(dimension, Choice):
        return len(dimension.values)
    if isinstance(dimension, OneOf):
        return sum(map(_count, dimension.options.values()))
    step = dimension.step or dimension.integer
    if not step:
        return math.inf
    return math.floor((dimension.high - dimension.low) / step + 1e-9) + 1 + dimension.optional


def grid_point(space: Space, index: int) -> dict[str, Any]:
    """Point number `index` of a finite space, under Optuna's names."""
    point: dict[str, Any] = {}
    for key, dimension in space.items():
        index, place = divmod(index, int(_count(dimension)))
        point |= next(itertools.islice(_points(key, dimension), place, None))
    return point


def _points(key: str, dimension: Dimension) -> Iterator[dict[str, Any]]:
    if isinstance(dimension, Fixed):
        yield {}
    elif isinstance(dimension, Choice):
        yield from ({key: label} for label in _labels(dimension))
    elif isinstance(dimension, OneOf):
        for name, option in dimension.options.items():
            yield from ({key: name} | point for point in _points(name, option))
    else:
        on = {_switch(key): True} if dimension.optional else {}
        if dimension.optional:
            yield {_switch(key): False}
        for place in range(int(_count(dimension)) - dimension.optional):
            value = min(dimension.low + place * (dimension.step or 1), dimension.high)
            yield on | {key: int(value) if dimension.integer else value}

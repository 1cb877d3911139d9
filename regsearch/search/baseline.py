"""The settings to try for the baseline: every regularizer off, and its own learning rate."""

from typing import Any

import numpy as np

from regsearch.knobs import KNOBS, active_regularizers, has_effect
from regsearch.search.plan import Plan
from regsearch.spec.space import Choice, Fixed, Range, leaves

_RATE_NAMES = ("lr", "learning_rate")


def active_knobs(plan: Plan, params: dict[str, Any]) -> list[str]:
    built_in = plan.spec.built_in is not None
    knobs = (plan.spec.model.init_args if built_in else {}) | params
    return [k for k in active_regularizers(knobs) if has_effect(k, knobs[k], built_in=built_in)]


def is_baseline(plan: Plan, params: dict[str, Any], baseline: dict[str, Any]) -> bool:
    """Whether the baseline's name fits these settings too, whatever their learning rate."""
    if active_knobs(plan, params):
        return False
    others = [key for key in params if key not in KNOBS and not _is_rate(key)]
    return bool(plan.spec.built_in) or all(params[key] == baseline.get(key) for key in others)


def _is_rate(key: str) -> bool:
    return key.rpartition(".")[2] in _RATE_NAMES


def without(params: dict[str, Any], knobs: list[str]) -> dict[str, Any]:
    adjusting = [name for name in params if name in KNOBS and KNOBS[name].adjusts in knobs]
    return params | dict.fromkeys(knobs + adjusting)


def baseline_settings(
    plan: Plan, best: dict[str, Any], *, rates: int, as_it_came: bool
) -> list[dict[str, Any]]:
    """Arguments that aren't knobs are the best trial's or, `as_it_came`, the module's own."""
    space = leaves(plan.space)
    rate_keys = [key for key in space if _is_rate(key)]
    given = plan.spec.model.init_args if plan.spec.built_in else {}
    plain = without(best, active_regularizers(given | best))
    if as_it_came:
        plain = {
            key: value
            for key, value in plain.items()
            if key in KNOBS or key in rate_keys or isinstance(space[key], Fixed)
        }
    settings = [plain]
    for place in (np.arange(rates - 1) + 0.5) / max(rates - 1, 1):
        other = plain | {key: _along(space[key], float(place)) for key in rate_keys}
        if other not in settings:
            settings.append(other)
    return settings


def _along(dimension: Fixed | Choice | Range, place: float) -> Any:
    if isinstance(dimension, Fixed):
        return dimension.value
    if isinstance(dimension, Choice):
        return dimension.values[int(place * len(dimension.values))]
    low, high = dimension.low, dimension.high
    return low * (high / low) ** place if low > 0 else low + (high - low) * place

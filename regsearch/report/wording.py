"""Numbers, settings and lists as a person reads them."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from regsearch.knobs import BUILT_IN, KNOBS, ModelKind, active_regularizers, has_effect
from regsearch.results.summary import Candidate, Comparison, Summary
from regsearch.spec.space import Fixed, parse_space

# The kind of norm that each of these adjusts; the other adjusting knobs suit any kind.
_NORM_OF = {"norm_groups": "group", "norm_momentum": "batch"}
# The part of a logged name that says "validation": val_loss, loss/val, ValLoss.
_VALIDATION = re.compile(
    r"(^|[_/.\- ])(?i:validation|valid|val|eval)(?:[_/.\- ]|$|(?<=[a-z])(?=[A-Z]))"
)


def number(value: float, digits: int = 3, *, padded: bool = False) -> str:
    """To so many significant digits; `padded` keeps trailing zeros, so that a column lines up."""
    rounded = float(f"{value:.{digits}g}")
    if min(10**digits, 1000) <= abs(rounded) < 1e9:
        return f"{rounded:,.0f}"
    mantissa, _, exponent = f"{value:{'#' * padded}.{digits}g}".partition("e")
    return mantissa.rstrip(".") + (f"e{int(exponent)}" if exponent else "")


def percent(share: float, *, signed: bool = False) -> str:
    """Never rounded to none of it, nor up to all of it."""
    size = abs(share)
    if 0.995 <= size < 1:
        text = f"{math.floor(size * 1000) / 10}"
    elif 0 < size < 0.001:
        text = number(size * 100, 1)
    else:
        text = f"{size * 100:,.{int(0 < size < 0.0995)}f}"
    return f"{'-' if share < 0 else '+' * (signed and share > 0)}{text}%"


def change(gain: float, *, share: bool) -> str:
    """For example: 12% better, 0.03 worse, 40 times worse."""
    if share and gain <= -9:
        return f"{number(1 - gain, 2)} times worse"
    size = percent(abs(gain)) if share else number(abs(gain), 2)
    return f"{size} {'worse' if gain < 0 else 'better'}"


def name_on_test(metric: str) -> str:
    """A module's own validation loop scores the test rows, and so names them `val_loss`."""
    return printable(_VALIDATION.sub(r"\1", metric).strip("_/.- ")) or "score"


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'s' * (round(count) != 1)}"


def listed(items: Sequence[str], most: int | None = None) -> str:
    if most is not None and len(items) > most + 1:
        items = [*items[:most], f"{len(items) - most:,} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def printable(text: str) -> str:
    """On one line, and with nothing that a terminal would obey."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def value_text(value: Any) -> str:
    if value is None:
        return "off"
    if isinstance(value, float):
        # Three digits would turn a decay of 0.9999 into an illegal 1.
        if 0.99 < value < 1:
            return f"{1 - float(f'{1 - value:.2g}'):.12g}"
        return number(value).replace(",", "")
    if isinstance(value, Mapping) and "class_path" in value:
        arguments = [f"{k}={value_text(v)}" for k, v in value.get("init_args", {}).items()]
        value = f"{value['class_path']}({', '.join(arguments)})"
    return printable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def in_effect(params: Mapping[str, Any], kind: ModelKind) -> dict[str, Any]:
    """The params less the knobs that are off, or that adjust one that is."""

    def does_nothing(name: str) -> bool:
        value, knob = params.get(name), KNOBS.get(name)
        if value is None or knob is None:
            return value is None
        if knob.adjusts and knob.adjusts in params:
            adjusted = params[knob.adjusts]
            return adjusted in (None, "none") or adjusted != _NORM_OF.get(name, adjusted)
        return not has_effect(name, value, built_in=kind in BUILT_IN)

    return {name: value for name, value in params.items() if not does_nothing(name)}


def settings_text(params: Mapping[str, Any], summary: Summary) -> str:
    """The regularizers, then whatever else was searched. What every trial shares is no finding."""
    params, space = in_effect(params, summary.kind), parse_space(summary.space)
    regularizers = active_regularizers(params)
    shared = {name for name, each in space.items() if isinstance(each, Fixed)}
    others = [name for name in params if name not in regularizers and name not in shared]
    return ", ".join(
        f"{printable(name)}={value_text(params[name])}" for name in regularizers + others
    )


def baseline_name(summary: Summary) -> str:
    if summary.kind in BUILT_IN:
        return "no regularization"
    # Its learning rate is tuned, where the search tuned that of the trials.
    tuned = settings_text(summary.baseline.params, summary) if summary.baseline else ""
    return f"your model at {tuned}" if tuned else "your model as it came"


def candidate_text(candidate: Candidate, summary: Summary) -> str:
    if candidate.trial is not None:
        # A built-in module's `init_args` can hold knobs that every trial has on.
        given = {name: value for name, value in summary.arguments.items() if name in KNOBS}
        regularizers = {name: given[name] for name in active_regularizers(given)}
        text = settings_text(regularizers | candidate.params, summary)
        return text or "every searched knob off"
    tuned = settings_text(candidate.params, summary) if summary.kind in BUILT_IN else ""
    return baseline_name(summary) + f" ({tuned})" * bool(tuned)


def clearly_worse(comparison: Comparison) -> bool:
    return comparison.high is not None and comparison.high < 0

"""Numbers, settings and lists as a person reads them."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from regsearch.knobs import BUILT_IN, KNOBS, ModelKind, active_regularizers
from regsearch.results.summary import Comparison, Summary
from regsearch.spec.space import Fixed, parse_space

# The kind of norm that each of these adjusts; the other adjusting knobs suit any kind.
_NORM_OF = {"norm_groups": "group", "norm_momentum": "batch"}


def number(value: float, digits: int = 3, *, padded: bool = False) -> str:
    """To so many significant digits; `padded` keeps trailing zeros, so that a column lines up."""
    rounded = float(f"{value:.{digits}g}")
    if min(10**digits, 1000) <= abs(rounded) < 1e9:
        return f"{rounded:,.0f}"
    mantissa, _, exponent = f"{value:{'#' * padded}.{digits}g}".partition("e")
    return mantissa.rstrip(".") + (f"e{int(exponent)}" if exponent else "")


def percent(share: float, *, signed: bool = False) -> str:
    places = 0 if abs(share) >= 0.0995 or share == 0 else 1 if abs(share) >= 0.001 else 2
    return f"{share:{'+' * (signed and share != 0)},.{places}%}"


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
        # In a user's model, `dropout: 0` and `norm: none` take something away.
        return kind in BUILT_IN and name != "input_scaling" and value in (0, "none")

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


def baseline_name(kind: ModelKind) -> str:
    return "no regularization" if kind in BUILT_IN else "your model as it came"


def clearly_worse(comparison: Comparison) -> bool:
    return comparison.high is not None and comparison.high < 0

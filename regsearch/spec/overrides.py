"""Applying `--set KEY=VALUE` to a study's plain data."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from regsearch.errors import InputError
from regsearch.knobs import KNOBS
from regsearch.spec.document import parse_yaml
from regsearch.spec.faults import Faults, Key, Place, dotted
from regsearch.spec.space_parser import RANGE_KEYS


def apply_override(
    raw: dict[Any, Any], override: str, faults: Faults, verbatim: Collection[Key]
) -> None:
    name, equals, text = override.partition("=")
    parts = name.strip().split(".")
    place = Place("--set", Path.cwd())
    if not equals or not all(parts):
        faults.places[override,] = place
        return faults.add((override,), "must be KEY=VALUE, such as budget.trials=200.")
    if parts[0] == "search":
        parts[1:] = _search_parts(parts[1:], raw.get("search"))

    holder: Any = raw
    key: Key = ()
    for position, part in enumerate(parts, 1):
        if isinstance(holder, list) and not (part.isdecimal() and int(part) < len(holder)):
            faults.places[*key, part] = place
            return faults.add((*key, part), f"{dotted(key)} is a list; set it whole.")
        step: Any = int(part) if isinstance(holder, list) else part
        key = (*key, step)
        if position == len(parts):
            break
        inner = holder[step] if isinstance(holder, list) else holder.get(step)
        if not isinstance(inner, dict | list):
            holder[step] = list(inner) if isinstance(inner, tuple) else {}
            faults.places[key] = place
        holder = holder[step]

    faults.places = {old: at for old, at in faults.places.items() if old[: len(key)] != key}
    faults.places[key] = place
    try:
        holder[key[-1]] = parse_yaml(text, key, place, faults, verbatim)
    except InputError as error:
        faults.add(key, str(error).removeprefix(f"{place}: "))


def _search_parts(parts: list[str], space: Any) -> list[str]:
    """Group the parts into keys, since a key of the search space may itself hold dots."""
    space = space if isinstance(space, dict) else {}
    if "one_of" in parts[1:]:
        split = parts.index("one_of", 1)
        label = ".".join(parts[:split])
        options = space[label].get("one_of") if isinstance(space.get(label), dict) else None
        return [label, "one_of", *_search_parts(parts[split + 1 :], options)]
    owner = ".".join(parts[:-1])
    if parts and parts[-1] in RANGE_KEYS:
        dimension = space.get(owner)
        if owner in KNOBS or (isinstance(dimension, dict) and "class_path" not in dimension):
            return [owner, parts[-1]]
    return [".".join(parts)] if parts else []

"""What a study's features mean. Equal numbers under other names or labels are other data."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

from regsearch.data.names import listed
from regsearch.results.folder import StudyFolder
from regsearch.search.shelf import saved_checkpoints

# Of an encoder: all that decides which feature a cell becomes, but not how cells are spelled.
_MEANING = ("kind", "levels", "unit", "offset", "divisor", "cycles")
_MOST_LISTED = 8


def describe_columns(schema: str, data: Mapping[str, Any]) -> dict[str, Any]:
    """From a schema's JSON, and the `data` of a dumped study."""
    fields = json.loads(schema)
    features = {
        encoder["name"]: {key: encoder[key] for key in _MEANING if key in encoder}
        for encoder in fields["encoders"]
    }
    if fields["text"]:
        words = hashlib.sha256(json.dumps(fields["vocabulary"]).encode()).hexdigest()[:16]
        features[fields["text"]] = {"kind": "text", "vocabulary": words}
    roles = {role: data.get(role) for role in ("group", "time")}
    return (
        {key: fields[key] for key in ("target", "task", "classes")} | roles | {"features": features}
    )


def saved_schema(folder: StudyFolder) -> str | None:
    """The schema in any of the study's checkpoints; None if it has none."""
    return next((str(saved["regsearch"]["schema"]) for saved in saved_checkpoints(folder)), None)


def column_changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    for key in ("target", "task", "group", "time"):
        if old[key] != new[key]:
            yield f"data.{key}: was {old[key] or 'not set'}, now {new[key] or 'not set'}"
    if old["task"] == new["task"]:
        yield from _list_changes("the classes", old["classes"], new["classes"])
    old, new = old["features"], new["features"]
    yield from _list_changes("the columns", list(old), list(new))
    for name in (name for name in old if name in new):
        before, now = old[name], new[name]
        if before["kind"] != now["kind"]:
            yield f"column {name!r}: was read as a {before['kind']}, now as a {now['kind']}"
        elif "levels" in now:
            yield from _list_changes(f"the levels of {name!r}", before["levels"], now["levels"])
        elif "unit" in before and before["unit"] != now["unit"]:
            yield f"column {name!r}: its unit was {before['unit']!r}, now {now['unit']!r}"
        elif any(value != now.get(key) for key, value in before.items()):
            yield f"column {name!r}: its values differ"


def _list_changes(what: str, old: list[Any], new: list[Any]) -> Iterator[str]:
    gone, added = [x for x in old if x not in new], [x for x in new if x not in old]
    if gone or added:
        parts = [
            f"{how} {listed(x, _MOST_LISTED)}"
            for how, x in (("lost", gone), ("gained", added))
            if x
        ]
        yield f"{what} have changed: {'; '.join(parts)}"
    elif moved := [pair for pair in zip(old, new, strict=True) if pair[0] != pair[1]]:
        before, now = map(list, zip(*moved, strict=True))
        moves = f"{listed(before, _MOST_LISTED)} became {listed(now, _MOST_LISTED)}"
        yield f"{what} have changed places: {moves}"

"""An older `result.json`, as the current format."""

import math
from typing import Any

from regsearch.knobs import METRICS

_MEASURED = {"loss", *(name for names in METRICS.values() for name in names)}


def from_format_1(fields: dict[str, Any]) -> dict[str, Any]:
    notes = fields["notes"]
    late = any(note.startswith("Time ran out") for note in notes)
    single = {name: _comparison(fields[name]) for name in ("verdict", "skill", "ensemble_gain")}
    worth = {knob: _comparison(found) for knob, found in fields["worth"].items()}
    if any(fields[name] and not found for name, found in single.items()):
        notes = [*notes, "Its comparisons were saved under the wrong metric, and are left out."]
    return fields | {
        "format": 2,
        "timed_out": ["finish"] if late else [],
        "notes": notes,
        "worth": {knob: found for knob, found in worth.items() if found},
        **single,
    }


def _comparison(found: dict[str, Any] | None) -> dict[str, Any] | None:
    if found is None:
        return None
    if found["over"] != "seeds":
        # For an objective that only the module can compute, another metric stood in its place.
        return found if found["metric"] in _MEASURED else None
    # Seeds that agree to the last digit don't measure noise.
    if found["low"] and math.isclose(found["low"], found["high"], rel_tol=1e-4):
        found = found | {"low": None, "high": None}
    # The interval was Student's for the difference, divided by `theirs`. That of a ratio would
    # need each seed's score, which wasn't saved.
    unit = abs(found["theirs"]) or 1.0
    shares = {name: found[name] for name in ("gain", "low", "high")}
    return found | {"difference": {name: share and share * unit for name, share in shares.items()}}

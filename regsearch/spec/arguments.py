"""The arguments of a built-in module for one trial."""

from collections.abc import Mapping
from typing import Any

from regsearch.knobs import ARGUMENTS, KNOBS
from regsearch.spec.study import StudySpec


def module_settings(spec: StudySpec, params: Mapping[str, Any]) -> dict[str, Any]:
    """Defaults, then `init_args`, then the trial's knobs and `model.X`; not the data's shape."""
    defaults = {name: a.default for name, a in ARGUMENTS.items() if spec.built_in in a.models}
    given = spec.model.init_args | {
        key.removeprefix("model."): value
        for key, value in params.items()
        if key in KNOBS or key.startswith("model.")
    }
    return defaults | {name: value for name, value in given.items() if value is not None}

"""Loading study and runner files. One InputError lists every mistake, each with its place."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from regsearch.spec.checks import check_study
from regsearch.spec.document import read_document
from regsearch.spec.faults import Faults, Place
from regsearch.spec.overrides import apply_override
from regsearch.spec.runner import RunnerSpec
from regsearch.spec.runner_parser import parse_runner
from regsearch.spec.study import StudySpec
from regsearch.spec.study_parser import expand_shorthands, parse_study

Source = str | os.PathLike[str] | Mapping[str, Any]

# Names of columns and files are text, whatever they look like: a column 007 isn't the number 7.
_VERBATIM = {
    ("name",),
    ("import_root",),
    *(("data", name) for name in ("path", "test_path", "target", "text", "group", "time")),
    *(("data", name) for name in ("drop", "categorical")),
}


def load_study(source: Source, overrides: Sequence[str] = ()) -> StudySpec:
    """The study in a YAML file or a dict, after each `KEY=VALUE` of the overrides."""
    faults = Faults("study")
    raw = read_document(source, faults, _VERBATIM)
    for override in overrides:
        expand_shorthands(raw)
        apply_override(raw, override, faults, _VERBATIM)
    stem = None if isinstance(source, Mapping) else Path(source).stem
    spec, searched = parse_study(raw, faults, stem)
    check_study(spec, searched, faults)
    faults.raise_if_any()
    return spec


def load_runner(
    source: Source | None = None,
    *,
    workers: int | None = None,
    devices: str | Sequence[int] | None = None,
) -> RunnerSpec:
    """The runner in a YAML file or a dict, or the default one. The keywords replace its values."""
    faults = Faults("runner")
    raw = read_document({} if source is None else source, faults)
    for name, value in {"workers": workers, "devices": devices}.items():
        if value is not None:
            raw[name] = value
            faults.places[name,] = Place("", Path.cwd())
    runner = parse_runner(raw, faults)
    faults.raise_if_any()
    return runner

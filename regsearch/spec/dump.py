"""A study as plain JSON data in the form of a study file, and back."""

import hashlib
import inspect
import os
import re
import sys
from functools import partial
from typing import Any

from regsearch.spec.document import read_document
from regsearch.spec.faults import Faults
from regsearch.spec.space import dump_space
from regsearch.spec.study import Import, StudySpec
from regsearch.spec.study_parser import parse_study

_ADDRESS = re.compile(r"( at)? 0x[0-9a-fA-F]{6,}")


def dump_study(spec: StudySpec) -> dict[str, Any]:
    """The study with its defaults written out. Equal studies give equal data in any process."""
    train = dict(spec.train)
    train |= train.pop("trainer")
    data = {name: value for name, value in spec.data if value is not None}
    return _plain(
        dict(spec)
        | {
            "data": data | {"split": dict(spec.data.split)},
            "search": None if spec.search is None else dump_space(spec.search),
            "train": train,
            "objective": dict(spec.objective),
            "layers": dict(spec.layers),
            "budget": dict(spec.budget),
        }
    )


def restore_study(data: dict[str, Any]) -> StudySpec:
    """The study that was dumped. It looks at no file, since a study's folder may have moved."""
    faults = Faults("saved study")
    spec, _ = parse_study(read_document(data, faults), faults)
    faults.raise_if_any()
    return spec


def _plain(value: Any) -> Any:
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Import):
        value = dict(value)
    if type(value) is dict:
        if not all(isinstance(name, str) for name in value):
            pairs = _plain([list(pair) for pair in value.items()])
            return {"class_path": "regsearch.spec.build.from_pairs", "init_args": {"pairs": pairs}}
        plain = {name: _plain(item) for name, item in value.items()}
        if callable(value.get("class_path")):
            plain["class_path"] = _name(value["class_path"])
        return plain
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if type(value).__module__ == "numpy" and getattr(value, "shape", None) == ():
        return _plain(value.item())
    # A bare name would come back as text and be passed on in the object's place, unnoticed.
    # In these forms it is imported again or, where it can't be, refused when it is built.
    if isinstance(value, partial) and not value.args:
        arguments = _plain(dict(value.keywords))
        return {"class_path": _name(value.func), "init_args": arguments, "partial": True}
    return {"class_path": _name(value), "partial": True}


def _name(value: Any) -> str:
    """The object's importable name or, in angle brackets, a description of it."""
    if isinstance(value, type) or inspect.isroutine(value):
        module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", "")
        for spelling in (name, getattr(value, "__name__", "")):
            found: Any = sys.modules.get(module or "")
            for part in spelling.split("."):
                found = getattr(found, part, None)
            if found == value:
                return f"{module}.{spelling}"
        return f"<{module}.{name}>"
    unordered = isinstance(value, set | frozenset)
    text = _ADDRESS.sub("", repr(sorted(value, key=repr) if unordered else value))
    text = " ".join(text.split())
    if len(text) > 200:
        text = f"{text[:160]}... {hashlib.sha256(text.encode()).hexdigest()[:12]}"
    return f"<{type(value).__module__}.{type(value).__qualname__}: {text}>"

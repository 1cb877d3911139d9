"""Python to paste: load the study's model, or train its settings anew."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from regsearch.knobs import BUILT_IN, KNOBS
from regsearch.report.wording import in_effect, printable, value_text
from regsearch.results.summary import Candidate, Summary

_CLASSES = {"mlp": ("MLP", "in_features"), "convnet": ("ConvNet", "in_channels")}


def snippet(summary: Summary, folder: Path, train: Mapping[str, Any]) -> str | None:
    """`train` is that section of the study."""
    best = summary.best
    if best is None:
        return None
    lines = ["import regsearch", ""]
    finished = summary.status == "finished"
    if finished:
        lines += [
            f"result = regsearch.load({_literal(_location(folder))})",
            "trained = result.model()  # the winner, with its weights",
            "",
        ]
    if summary.kind in BUILT_IN:
        lines += _built_in(summary, best, finished)
    else:
        lines += _users_own(summary, best)
    return "\n".join(lines).strip()


def _location(folder: Path) -> str:
    """Never absolute: reports are passed on, and folders are moved."""
    folder, here = folder.resolve(), Path.cwd()
    return folder.relative_to(
        here if folder.is_relative_to(here) else folder.parent.parent
    ).as_posix()


def _literal(value: Any) -> str:
    if isinstance(value, float):
        return repr(float(value_text(value)))
    if isinstance(value, str) and value.isprintable():
        return json.dumps(value, ensure_ascii=False)
    return repr(value)


def _call(start: str, arguments: Mapping[str, str]) -> list[str]:
    pairs = [f"{name}={value}" for name, value in arguments.items()]
    line = f"{start}({', '.join(pairs)})"
    return [line] if len(line) <= 80 else [f"{start}(", *(f"    {pair}," for pair in pairs), ")"]


def _built_in(summary: Summary, best: Candidate, finished: bool) -> list[str]:
    name, inputs = _CLASSES[summary.kind]
    shape = {key: f"trained.hparams.{key}" for key in (inputs, "out_features")}
    given = {key: _literal(v) for key, v in in_effect(summary.arguments, summary.kind).items()}
    return _call(f"model = regsearch.{name}", shape | given)


def _users_own(summary: Summary, best: Candidate) -> list[str]:
    params = in_effect(best.params, summary.kind)
    knobs = {name: _literal(value) for name, value in params.items() if name in KNOBS}
    lines = [f"# {printable(k)} = {_literal(v)}" for k, v in params.items() if k not in KNOBS]
    return [*_call("regularize = regsearch.Regularize", knobs), *lines]

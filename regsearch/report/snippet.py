"""Python to paste: load the study's model, or train its settings anew."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from regsearch.knobs import BUILT_IN, KNOBS
from regsearch.report.wording import in_effect, printable, value_text
from regsearch.results.summary import Summary

# Characters that fit beside the verdict.
WIDTH = 56
# Each built-in class, and the arguments that the data decides.
_CLASSES = {
    "mlp": ("MLP", ("in_features", "out_features", "numeric")),
    "convnet": ("ConvNet", ("in_channels", "out_features")),
}


def snippet(summary: Summary, folder: Path, study: Mapping[str, Any]) -> str:
    """For a study that has a model. `study` is as `dump_study` gives it."""
    assert summary.best is not None
    params = in_effect(summary.best.params, summary.kind)
    if summary.kind in BUILT_IN:
        anew = _built_in(summary, study["train"] | _owned("train", params))
    else:
        anew = _users_own(params, study["layers"])
    # A built-in module has taken its own, and `train` is spelled out beside it.
    placed = ("model", "train") if summary.kind in BUILT_IN else ()
    others = [
        f"#   {printable(key)} = {printable(_literal(value))}"
        for key, value in params.items()
        if key not in KNOBS and key.partition(".")[0] not in placed
    ]
    lines = [
        "import regsearch",
        "",
        "# best.ckpt, the winner already trained:",
        f"best = regsearch.load({_literal(_location(folder))}).model()",
        "",
        *anew,
        *(["# Set these yourself:", *others] if others else []),
    ]
    return "\n".join(lines)


def _owned(owner: str, params: Mapping[str, Any]) -> dict[str, Any]:
    prefix = f"{owner}."
    return {key.removeprefix(prefix): v for key, v in params.items() if key.startswith(prefix)}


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
    if len(line) <= WIDTH:
        return [line]
    rows: list[str] = []
    for pair in pairs:
        if rows and len(rows[-1]) + len(pair) + 2 <= WIDTH:
            rows[-1] += f" {pair},"
        else:
            rows.append(f"    {pair},")
    return [f"{start}(", *rows, ")"]


def _built_in(summary: Summary, train: Mapping[str, Any]) -> list[str]:
    name, shape = _CLASSES[summary.kind]
    given = in_effect(summary.arguments, summary.kind)
    if summary.task == "regression":
        given["task"] = summary.task
    if isinstance(train.get("patience"), int):
        given["patience"] = train["patience"]
    arguments = {key: f"best.hparams.{key}" for key in shape}
    arguments |= {key: _literal(value) for key, value in given.items()}
    batches = f" in batches of {train['batch_size']}" if train.get("batch_size") else ""
    return [
        f"# Anew, for {train['max_epochs']} epochs{batches}:",
        *_call(f"model = regsearch.{name}", arguments),
    ]


def _users_own(params: Mapping[str, Any], layers: Mapping[str, list[str]]) -> list[str]:
    knobs = {name: _literal(value) for name, value in params.items() if name in KNOBS}
    patterns = {name: _literal(value) for name, value in layers.items() if value}
    if all("other" in KNOBS[name].models for name in knobs):
        return [
            "# Anew, with Trainer(callbacks=[regularize]):",
            *_call("regularize = regsearch.Regularize", knobs | patterns),
        ]
    return [
        "# Anew: pass **knobs to your RegularizedModule.",
        *_call("knobs = dict", knobs | patterns),
    ]

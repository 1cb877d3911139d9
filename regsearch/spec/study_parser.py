"""Turning a study's plain data into records, with shorthands expanded and defaults filled in."""

import os
import re
from pathlib import Path
from typing import Any

from regsearch.errors import did_you_mean
from regsearch.knobs import ARGUMENTS, KNOBS, ModelKind
from regsearch.spec.faults import Faults, Key, shown
from regsearch.spec.fields import fill, is_off, section
from regsearch.spec.objective import parse_objective
from regsearch.spec.settings import (
    FROM_DATA,
    MODEL_NAMES,
    TRAIN,
    model_key_fault,
    settle,
    train_key_fault,
)
from regsearch.spec.space_parser import SpaceParser
from regsearch.spec.study import Budget, DataSpec, Import, Layers, SplitSpec, StudySpec, TrainSpec

# Epochs and a batch size of None are chosen later, from the data and the space.
BUILT_IN_TRAINING = {"max_epochs": None, "batch_size": None, "patience": 15}
USER_TRAINING = {"max_epochs": None, "batch_size": None, "patience": None}

SAMPLERS = ("tpe", "random", "grid")
PRUNERS = ("auto", "none", "median", "hyperband")
UNSAFE_IN_NAME = re.compile(r"[^\w .+()=,-]|^[ .-]+|[ .]+$")

_LONG_NAMES = {
    "regsearch.modules.mlp.MLP": "regsearch.MLP",
    "regsearch.modules.MLP": "regsearch.MLP",
    "regsearch.modules.convnet.ConvNet": "regsearch.ConvNet",
    "regsearch.modules.ConvNet": "regsearch.ConvNet",
}
# Where to point a key that was written in the wrong section, or by another tool's name.
_HOMES = {
    **{name: f"search.{name}" for name in KNOBS},
    **{name: f"model.init_args.{name}" for name in ARGUMENTS},
    **{name: f"train.{name}" for name in TRAIN},
    **{name: f"budget.{name}" for name in Budget.model_fields},
    **{name: f"data.split.{name}" for name in SplitSpec.model_fields},
    **{name: f"data.{name}" for name in DataSpec.model_fields},
    **{name: name for name in StudySpec.model_fields},
    **{name: f"model.{name}" for name in Import.model_fields},
    **dict.fromkeys(("devices", "workers", "storage", "tracking_uri"), "--conf RUNNER.yaml"),
    "n_trials": "budget.trials",
    "epochs": "train.max_epochs",
    "trainer": "train",
    "metric": "objective",
    "direction": "objective.direction",
}


def expand_shorthands(raw: dict[Any, Any]) -> None:
    """Write out each section that was given as its main value alone."""
    if isinstance(raw.get("data"), str | os.PathLike):
        raw["data"] = {"path": raw["data"]}
    if isinstance(raw.get("model"), str):
        raw["model"] = {"class_path": raw["model"]}
    if isinstance(raw.get("objective"), str):
        raw["objective"] = {"metric": raw["objective"]}
    for name in ("data", "model", "sampler", "pruner"):
        if callable(raw.get(name)) or hasattr(raw.get(name), "state_dict"):
            raw[name] = {"class_path": raw[name]}


def parse_study(
    raw: dict[Any, Any], faults: Faults, file_stem: str | None = None
) -> tuple[StudySpec, dict[str, Key]]:
    """The study, and where each searched name was written. Wrong values become defaults."""
    expand_shorthands(raw)
    data = _data(raw.get("data"), faults)
    model, built_in = _model(raw.get("model"), data, faults)
    parser = SpaceParser(faults, built_in)
    root = raw.get("import_root") or "."
    parsed = {
        "name": _default_name(file_stem, data) if raw.get("name") is None else raw["name"],
        "import_root": absolute(root, ("import_root",), faults) or Path.cwd(),
        "data": data,
        "model": model,
        "search": None if raw.get("search") is None else parser.space(raw["search"]),
        "train": _train(raw.get("train"), built_in, faults),
        "objective": parse_objective(
            raw.get("objective"), faults, built_in=bool(built_in), task=data.task
        ),
        "layers": _record(Layers, raw.get("layers"), ("layers",), faults),
        "budget": _record(Budget, raw.get("budget"), ("budget",), faults),
        "sampler": _method(raw.get("sampler") or "tpe", "sampler", SAMPLERS, faults),
        "pruner": _method(raw.get("pruner", "auto"), "pruner", PRUNERS, faults),
    }
    return fill(StudySpec, raw | parsed, (), faults, _HOMES), parser.keys


def absolute(path: Any, key: Key, faults: Faults) -> Path | None:
    """The path, taken from the folder of whatever gave it."""
    if path is None:
        return None
    if not isinstance(path, str | Path) or not str(path).strip() or not str(path).isprintable():
        hint = " Write it with /, or in single quotes." if isinstance(path, str) and path else ""
        faults.add(key, f"must be a path; got {shown(path)}.{hint}")
        return None
    if "://" in str(path):
        faults.add(key, "must be a path on this machine, not a URL. Download the file first.")
        return None
    whole = faults.place(key).folder / os.path.expanduser(path)
    # A linked file keeps its own name, whose ending tells its format.
    return Path(os.path.normpath(Path(os.path.realpath(whole.parent), whole.name)))


def _record(record: type[Any], raw: Any, key: Key, faults: Faults) -> Any:
    return fill(record, section(raw, key, faults), key, faults, _HOMES)


def _arguments(given: dict[Any, Any], key: Key, faults: Faults) -> dict[Any, Any]:
    return section(given.get("init_args"), (*key, "init_args"), faults)


def _data(raw: Any, faults: Faults) -> DataSpec:
    key = ("data",)
    if raw is not None and not isinstance(raw, dict):
        faults.add(
            key,
            f"must be a mapping, a path, or a function that returns the data; got {shown(raw)}.",
        )
    given = section(raw, key, faults)
    for name in ("path", "test_path"):
        given[name] = absolute(given.get(name), (*key, name), faults)
    given["init_args"] = _arguments(given, key, faults)
    given["split"] = _record(SplitSpec, given.get("split"), (*key, "split"), faults)
    return fill(DataSpec, given, key, faults, _HOMES)


def _model(raw: Any, data: DataSpec, faults: Faults) -> tuple[Import, ModelKind | None]:
    key = ("model",)
    given = section(raw, key, faults)
    class_path = given.get("class_path")
    if class_path is None:
        images = data.path is not None and data.path.suffix.lower() == ".npz"
        class_path = MODEL_NAMES["convnet" if images else "mlp"]
    name = class_path
    if isinstance(class_path, type):
        name = f"{class_path.__module__}.{class_path.__qualname__}"
    name = name.replace(":", ".") if isinstance(name, str) else ""
    name = _LONG_NAMES.get(name, name)
    built_in = next((kind for kind, ours in MODEL_NAMES.items() if ours == name), None)
    given["class_path"] = name if built_in else class_path
    given["init_args"] = arguments = _arguments(given, key, faults)
    if built_in:
        for argument, value in arguments.items():
            if argument in FROM_DATA[built_in] and data.class_path is not None:
                continue
            fault = model_key_fault(argument, built_in)
            if not fault:
                arguments[argument], fault = settle((KNOBS | ARGUMENTS)[argument], value)
            if fault:
                faults.add((*key, "init_args", argument), fault)
    return fill(Import, given, key, faults, _HOMES), built_in


def _train(raw: Any, built_in: ModelKind | None, faults: Faults) -> TrainSpec:
    own: dict[str, Any] = dict(BUILT_IN_TRAINING if built_in else USER_TRAINING)
    trainer = {}
    for name, value in section(raw, ("train",), faults).items():
        automatic = isinstance(value, str) and value == "auto"
        if name in own and (automatic or (value is None and name != "patience")):
            continue
        fault = train_key_fault(name)
        if not fault:
            value, fault = settle(TRAIN[name], value)
        if fault:
            faults.add(("train", name), fault)
        elif name in own:
            own[name] = value
        else:
            trainer[name] = value
    return TrainSpec(**own, trainer=trainer)


def _method(raw: Any, name: str, known: tuple[str, ...], faults: Faults) -> str | Import:
    """A sampler or a pruner: one of ours by name, or any of Optuna's by class_path."""
    if isinstance(raw, dict):
        raw = raw | {"init_args": _arguments(raw, (name,), faults)}
        return fill(Import, raw, (name,), faults)
    if is_off(raw) and "none" in known:
        return "none"
    if isinstance(raw, str) and raw.lower() in known:
        return raw.lower()
    faults.add(
        (name,),
        f"must be {', '.join(known)}, or {{class_path, init_args}} of an Optuna {name}; "
        f"got {shown(raw)}.{did_you_mean(raw, known)}",
    )
    return known[0]


def _default_name(file_stem: str | None, data: DataSpec) -> str:
    data_stem = data.path and Path(data.path.name.removesuffix(".gz")).stem
    stem = file_stem or data_stem or data.builtin or ""
    return UNSAFE_IN_NAME.sub("_", stem[:100]) or "study"

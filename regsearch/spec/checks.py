"""The mistakes that show only between parts of a study, or against the disk."""

import os
import re
from collections.abc import Mapping
from typing import Any

import regsearch
from regsearch.errors import InputError, did_you_mean
from regsearch.knobs import KNOBS
from regsearch.spec.build import with_params
from regsearch.spec.document import missing_file
from regsearch.spec.faults import Faults, Key, shown
from regsearch.spec.settings import MODEL_NAMES
from regsearch.spec.space import Choice, Fixed, Range, leaves
from regsearch.spec.study import BUILTIN_DATA, DataSpec, Import, SplitSpec, StudySpec
from regsearch.spec.study_parser import UNSAFE_IN_NAME

IMPORT_KEYS = ("class_path", "init_args", "partial")
_SOURCES = ("path", "builtin", "class_path")
_DOTTED_NAME = re.compile(r"[^\W\d]\w*([.:][^\W\d]\w*)+")
# The workspace's own store, and what Windows allows no folder to be called.
_RESERVED_NAME = re.compile(r"mlflow\.db|(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)
# These adjust one kind of norm only.
_NEEDS_VALUE = {"norm_groups": "group", "norm_momentum": "batch"}


def check_study(spec: StudySpec, searched: Mapping[str, Key], faults: Faults) -> None:
    """`searched` says where each name of the search space was written."""
    if spec.built_in and (spec.layers.include or spec.layers.exclude):
        faults.add(("layers",), "applies to your own modules only.")
    _check_name(spec.name, faults)
    if not os.path.isdir(spec.import_root):
        faults.add(("import_root",), f"there is no folder {spec.import_root}.")
    _check_data(spec.data, faults)
    _check_class_paths(spec, searched, faults)
    _check_train(spec, searched, faults)
    _check_arguments(spec, searched, faults)
    _check_knobs(spec, searched, faults)
    if spec.sampler == "grid":
        _check_grid(spec, searched, faults)


def _check_name(name: str, faults: Faults) -> None:
    if faults.has("name"):
        return
    fits = 0 < len(name) <= 100 and not UNSAFE_IN_NAME.search(name)
    if not fits or _RESERVED_NAME.fullmatch(name):
        faults.add(
            ("name",),
            "must be a free folder name of up to 100 letters, digits, spaces and . _ - + = , ( ), "
            f"starting with a letter or a digit; got {shown(name)}.",
        )


def _check_data(data: DataSpec, faults: Faults) -> None:
    sources = [name for name in _SOURCES if getattr(data, name) is not None]
    if not sources and not faults.has("data"):
        faults.add(
            ("data",), "needs a path, a builtin or a class_path, as in {path: a.csv, target: y}."
        )
    for name in sources[1:]:
        faults.add(("data", name), f"can't be given with data.{sources[0]}; keep one of them.")
    for name in ("path", "test_path"):
        path = getattr(data, name)
        if path is not None and not os.path.exists(path):
            faults.add(("data", name), missing_file(path))
    if data.builtin is not None and data.builtin not in BUILTIN_DATA:
        faults.add(
            ("data", "builtin"),
            f"must be one of {', '.join(BUILTIN_DATA)}; got {shown(data.builtin)}."
            + did_you_mean(data.builtin, BUILTIN_DATA),
        )
    if sources == ["class_path"]:
        blank = DataSpec()
        for name, value in data:
            if name not in ("class_path", "init_args", "task") and value != getattr(blank, name):
                faults.add(("data", name), "has no effect on data from a class_path; remove it.")
    elif sources and data.class_path is None and data.init_args:
        faults.add(("data", "init_args"), "needs data.class_path.")
    split, usual = data.split, SplitSpec()
    if data.test_path is not None and split.test not in (0, usual.test):
        faults.add(("data", "split", "test"), "can't be given with test_path; keep one of them.")
    elif (
        data.test_path is None and split.folds in (1, "auto") and split.test + split.validation >= 1
    ):
        faults.add(
            ("data", "split"),
            f"test ({split.test:g}) and validation ({split.validation:g}) leave no training rows.",
        )


def _check_class_paths(spec: StudySpec, searched: Mapping[str, Key], faults: Faults) -> None:
    for name in ("data", "model", "sampler", "pruner"):
        record = getattr(spec, name)
        if isinstance(record, Import | DataSpec) and record.class_path is not None:
            _check_node(
                {"class_path": record.class_path, "init_args": record.init_args}, (name,), faults
            )
        elif isinstance(record, Import):
            faults.add((name, "class_path"), "is required.")
    _check_node(spec.train.trainer, ("train",), faults)
    for name, leaf in leaves(spec.search or {}).items():
        if not isinstance(leaf, Range):
            _check_node(
                leaf.value if isinstance(leaf, Fixed) else leaf.values, searched[name], faults
            )


def _check_node(node: Any, key: Key, faults: Faults) -> None:
    if type(node) in (list, tuple):
        for position, item in enumerate(node):
            _check_node(item, (*key, position), faults)
    if type(node) is not dict:
        return
    if "class_path" in node or "init_args" in node:
        unknown = [name for name in node if name not in IMPORT_KEYS]
        for name in unknown:
            if did_you_mean(name, IMPORT_KEYS):
                faults.unknown((*key, name), IMPORT_KEYS)
            else:
                faults.add((*key, name), "unknown key. Arguments go under init_args.")
        if ("class_path" in node or not unknown) and (
            fault := _class_fault(node.get("class_path"))
        ):
            faults.add((*key, "class_path"), fault)
        if not isinstance(node.get("partial", False), bool):
            faults.add((*key, "partial"), f"must be true or false; got {shown(node['partial'])}.")
        arguments = node.get("init_args")
        if arguments is not None and not (
            isinstance(arguments, dict) and all(isinstance(name, str) for name in arguments)
        ):
            faults.add((*key, "init_args"), f"must map names to values; got {shown(arguments)}.")
    for name, item in node.items():
        _check_node(item, (*key, name), faults)


def _class_fault(class_path: Any) -> str | None:
    if hasattr(class_path, "state_dict") and not isinstance(class_path, type):
        return (
            f"is a built {type(class_path).__name__}, but each trial builds its own. "
            "Give its class, or a function that returns one."
        )
    if callable(class_path):
        return None
    if not isinstance(class_path, str) or not _DOTTED_NAME.fullmatch(class_path):
        ours = f"regsearch.{class_path}".lower() in map(str.lower, MODEL_NAMES.values())
        hint = did_you_mean(f"regsearch.{class_path}", MODEL_NAMES.values()) if ours else ""
        return f"must be a dotted name, such as src.models.Net; got {shown(class_path)}.{hint}"
    package, _, name = class_path.partition(".")
    if package == "regsearch" and "." not in name and name not in regsearch.__all__:
        return f"regsearch has no {name}.{did_you_mean(name, regsearch.__all__)}"
    return None


def _check_train(spec: StudySpec, searched: Mapping[str, Key], faults: Faults) -> None:
    if (
        spec.train.max_epochs is None
        and not spec.built_in
        and not faults.has("train")
        and not faults.has("model", "class_path")
    ):
        faults.add(("train", "max_epochs"), "is required for your own module.")
    if spec.data.class_path is not None:
        advice = "can't reach loaders that your own class makes; pass it as an argument of the data"
        if spec.train.batch_size is not None:
            faults.add(("train", "batch_size"), f"{advice}, under data.init_args.")
        if "train.batch_size" in searched:
            faults.add(searched["train.batch_size"], f"{advice}, such as data.batch_size.")


def _check_arguments(spec: StudySpec, searched: Mapping[str, Key], faults: Faults) -> None:
    for name, key in searched.items():
        if name.startswith("data.") and spec.data.class_path is None:
            faults.add(key, "data.X can be searched only with data.class_path.")
        elif name.count(".") > 1 and not any(name.startswith(f"{outer}.") for outer in searched):
            try:
                with_params(spec, {name: None})
            except InputError as error:
                faults.add(key, str(error))


def _check_knobs(spec: StudySpec, searched: Mapping[str, Key], faults: Faults) -> None:
    # A user's module may have arguments of its own with the names of knobs.
    fixed = {
        name: value
        for name, value in spec.model.init_args.items()
        if name in KNOBS and spec.built_in
    }
    for name in fixed:
        if name in searched:
            faults.add(searched[name], "is also fixed under model.init_args; keep one of them.")
    space = {name: Fixed(value) for name, value in fixed.items()} | leaves(spec.search or {})
    for name, leaf in space.items():
        adjusted = KNOBS[name].adjusts if name in KNOBS else None
        if adjusted is None or leaf == Fixed(None):
            continue
        # The default space may search the adjusted knob, and a wrong one is already listed.
        if adjusted not in space and (spec.search is None or adjusted in searched):
            continue
        if faults.has(*searched.get(adjusted, ("model", "init_args", adjusted))):
            continue
        needed = _NEEDS_VALUE.get(name)
        if not _can_be_on(space.get(adjusted, Fixed(None)), needed):
            wanted = f"{adjusted}: {needed}" if needed else adjusted
            key = searched.get(name, ("model", "init_args", name))
            faults.add(key, f"does nothing without {wanted}; search that too, or fix it.")


def _can_be_on(leaf: Fixed | Choice | Range, needed: str | None) -> bool:
    if isinstance(leaf, Range):
        return True
    values = (leaf.value,) if isinstance(leaf, Fixed) else leaf.values
    return needed in values if needed else any(value not in (None, "none") for value in values)


def _check_grid(spec: StudySpec, searched: Mapping[str, Key], faults: Faults) -> None:
    if spec.search is None:
        faults.add(("sampler",), "grid needs a `search` that lists the values to try.")
    for name, leaf in leaves(spec.search or {}).items():
        if isinstance(leaf, Range) and not leaf.integer and leaf.step is None:
            fix = "list its values" if leaf.log else "give it a step, or list its values"
            faults.add(searched[name], f"is continuous, which sampler: grid can't cover; {fix}.")

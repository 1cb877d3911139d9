"""Importing and building what a study names with `class_path`, and giving it a trial's params."""

import copy
import importlib
import inspect
import pkgutil
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from regsearch.errors import InputError, did_you_mean
from regsearch.spec.study import DataSpec, Import, StudySpec, TrainSpec

_roots_used: set[Path] = set()


def resolve(class_path: Any, import_root: Path | str) -> Any:
    """The class or function with this dotted name. One given as an object is returned as it is."""
    root = Path(import_root)
    # The root stays on the path: the user's code may import more of itself at any time.
    if str(root) in sys.path:
        sys.path.remove(str(root))
    sys.path.insert(0, str(root))
    if not isinstance(class_path, str):
        return class_path
    parts = class_path.replace(":", ".").split(".")
    if not all(part.isidentifier() for part in parts):
        raise InputError(
            f"Can't import {class_path}. Only classes and functions at the top level of a module "
            "can be loaded again; build this one in Python, or give it as class_path and init_args."
        )
    _forget_namesakes(parts[0], root)
    found: Any = None
    for length, part in enumerate(parts, 1):
        if found is not None and hasattr(found, part):
            found = getattr(found, part)
            continue
        importable = found is None or hasattr(found, "__path__")
        module = _import(".".join(parts[:length]), class_path) if importable else None
        if module is None:
            raise InputError(f"Can't import {class_path}: {_missing(parts[:length], found, root)}")
        found = module
    if not callable(found):
        raise InputError(f"{class_path} must be a class or a function; got {type(found).__name__}.")
    return found


def _import(name: str, class_path: str) -> ModuleType | None:
    if name not in sys.modules:
        importlib.invalidate_caches()
    try:
        return importlib.import_module(name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == name:
            return None
        frame = traceback.extract_tb(error.__traceback__)[-1]
        where = "" if frame.filename.startswith("<") else f" at {frame.filename}:{frame.lineno}"
        raise InputError(
            f"Can't import {class_path}: {name} raised {type(error).__name__}{where}: {error}"
        ) from error


def _missing(parts: list[str], parent: Any, root: Path) -> str:
    folders = [str(root)] if parent is None else list(getattr(parent, "__path__", []))
    names = [module.name for module in pkgutil.iter_modules(folders)]
    names += [path.name for folder in folders for path in Path(folder).glob("*/")]
    if parent is None:
        hint = did_you_mean(parts[0], names) or " Set import_root to the folder that holds it."
        return f"{parts[0]} is neither in {root} nor installed.{hint}"
    hint = did_you_mean(parts[-1], [*dir(parent), *names])
    return f"{'.'.join(parts[:-1])} has no {parts[-1]}.{hint}"


def _forget_namesakes(package: str, root: Path) -> None:
    """Two studies in one process may each have a `models.py`; each must get its own."""
    _roots_used.add(root)
    if package == "regsearch" or not (
        (root / package).is_dir() or (root / f"{package}.py").exists()
    ):
        return
    homes = [old / name for old in _roots_used - {root} for name in (package, f"{package}.py")]
    loaded = [name for name in list(sys.modules) if name.partition(".")[0] == package]
    files = [Path(getattr(sys.modules[name], "__file__", None) or "") for name in loaded]
    if any(file.is_relative_to(home) for file in files for home in homes):
        for name in loaded:
            del sys.modules[name]


def build(node: Any, import_root: Path | str, /, **extra: Any) -> Any:
    """Build the node and every `{class_path, init_args, partial}` inside it, sharing nothing.

    `extra` adds to, or replaces, the init_args of the outermost one, and is passed uncopied.
    """
    # One memo for the whole call keeps an object that is given twice one object.
    return _build(node, import_root, {}, extra)


def _build(node: Any, root: Path | str, memo: dict[int, Any], extra: Mapping[str, Any]) -> Any:
    if isinstance(node, Import | DataSpec):
        node = {"class_path": node.class_path, "init_args": node.init_args}
    if type(node) in (list, tuple):
        return type(node)(_build(item, root, memo, {}) for item in node)
    if type(node) is not dict:
        return _fresh(node, memo)
    if "class_path" not in node:
        return {name: _build(item, root, memo, {}) for name, item in node.items()}
    target = _fresh(resolve(node["class_path"], root), memo)
    given = node.get("init_args") or {}
    arguments = {name: _build(given[name], root, memo, {}) for name in given if name not in extra}
    arguments.update(extra)
    _check_arguments(target, arguments, complete=not node.get("partial"))
    if node.get("partial"):
        return partial(target, **arguments) if arguments else target
    return target(**arguments)


def _fresh(value: Any, memo: dict[int, Any]) -> Any:
    try:
        return copy.deepcopy(value, memo)
    except (TypeError, RuntimeError) as error:
        raise InputError(
            f"Each trial needs its own copy of the given {type(value).__name__}, "
            f"but it can't be copied ({error}). Give it as class_path and init_args."
        ) from error


def _check_arguments(target: Callable[..., Any], given: Mapping[str, Any], complete: bool) -> None:
    try:
        parameters = inspect.signature(target).parameters.values()
    except (TypeError, ValueError):
        return
    # A decorator or a metaclass may supply arguments that the signature doesn't show.
    if hasattr(target, "__wrapped__") or any(p.kind is p.VAR_KEYWORD for p in parameters):
        return
    named = [p for p in parameters if p.kind is not p.VAR_POSITIONAL]
    names = [p.name for p in named]
    title = getattr(target, "__name__", type(target).__name__)
    faults = [
        f"{title} takes no argument {name!r}."
        + (did_you_mean(name, names) or f" It takes: {', '.join(names) or 'none'}.")
        for name in given
        if name not in names
    ]
    missing = [p.name for p in named if p.default is p.empty and p.name not in given]
    if complete and missing:
        faults.append(f"{title} needs {', '.join(missing)} under init_args.")
    if faults:
        raise InputError("\n".join(faults))


def from_pairs(pairs: Sequence[Sequence[Any]]) -> dict[Any, Any]:
    """Rebuilds a mapping whose keys aren't text, which JSON can't hold as it is."""
    return {tuple(key) if isinstance(key, list) else key: value for key, value in pairs}


def with_params(spec: StudySpec, params: Mapping[str, Any]) -> StudySpec:
    """A copy of the study with a trial's `model.X`, `data.X` and `train.X` in place."""
    # Outer keys go first, so that `model.net.width` reaches into the chosen `model.net`.
    for key in sorted(params, key=lambda key: key.count(".")):
        owner, *path = key.split(".")
        if not path or owner not in ("model", "data", "train"):
            continue
        record = getattr(spec, owner)
        if owner == "train" and path[0] in TrainSpec.model_fields:
            update = {path[0]: params[key]}
        else:
            field = "trainer" if owner == "train" else "init_args"
            update = {field: _replaced(getattr(record, field), path, params[key], owner)}
        spec = spec.model_copy(update={owner: record.model_copy(update=update)})
    return spec


def _replaced(node: Any, path: Sequence[str], value: Any, where: str) -> Any:
    """The node with the value at the path, copying only what lies on the way."""
    if not path:
        return value
    name, *rest = path
    if isinstance(node, Import):
        node = dict(node)
    if isinstance(node, partial):
        return partial(node.func, *node.args, **_replaced(node.keywords, path, value, where))
    if isinstance(node, type) or inspect.isfunction(node):
        return partial(node, **_replaced({}, path, value, where))
    if isinstance(node, dict) and "class_path" in node:
        path = rest if name == "init_args" and rest else path
        return {**node, "init_args": _replaced(node.get("init_args") or {}, path, value, where)}
    if isinstance(node, dict):
        if rest and name not in node:
            hint = did_you_mean(name, map(str, node))
            raise InputError(f"{where} is given no {name} to reach into.{hint}")
        return {**node, name: _replaced(node.get(name), rest, value, f"{where}.{name}")}
    if type(node) in (list, tuple) and name.isdecimal() and int(name) < len(node):
        items = list(node)
        items[int(name)] = _replaced(items[int(name)], rest, value, f"{where}.{name}")
        return type(node)(items)
    raise InputError(f"{where} has no {name} to set. Give {where} as class_path and init_args.")

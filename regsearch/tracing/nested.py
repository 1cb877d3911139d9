"""The values inside a batch, however it is nested, and copies with some of them changed."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from types import FunctionType, ModuleType
from typing import Any

from torch import Tensor, nn

# The keys, positions and attribute names that lead to a value. `...` is every item of a list.
Path = tuple[Any, ...]
# Objects can refer to each other, and no batch is nested deeper than this.
DEEPEST = 6


def _children(value: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, tuple | list):
        return list(enumerate(value))
    if isinstance(value, Tensor | nn.Module | type | FunctionType | ModuleType | Iterator):
        return []
    if dataclasses.is_dataclass(value):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    return list(getattr(value, "__dict__", {}).items())


def leaves(value: Any, kind: Any = Tensor, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, kind):
        yield path, value
    elif len(path) < DEEPEST:
        for key, child in _children(value):
            yield from leaves(child, kind, (*path, key))


def matches(path: Path, pattern: Path) -> bool:
    return len(path) == len(pattern) and all(
        wanted is ... or wanted == key for key, wanted in zip(path, pattern, strict=True)
    )


def replaced(value: Any, changes: Mapping[Path, Any]) -> Any:
    """A copy of the containers on these paths. The original is left as it was."""
    if () in changes or not changes:
        return changes.get((), value)
    inner: dict[Any, dict[Path, Any]] = {}
    for (key, *rest), new in changes.items():
        inner.setdefault(key, {})[tuple(rest)] = new
    children = {key: replaced(child, inner.get(key, {})) for key, child in _children(value)}
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))(list(children.values()))
    changed: Any = copy.copy(value)
    for key in inner:
        if isinstance(value, Mapping):
            changed[key] = children[key]
        else:
            object.__setattr__(changed, key, children[key])
    return changed


def mapped(value: Any, change: Callable[[Tensor], Tensor]) -> Any:
    return replaced(value, {path: change(tensor) for path, tensor in leaves(value)})


def path_name(path: Path) -> str:
    """Such as `batch[0]` or `batch['image']`."""
    shown = [key for key in path if not str(key).startswith("_")]
    return "batch" + "".join("[:]" if key is ... else f"[{key!r}]" for key in shown)

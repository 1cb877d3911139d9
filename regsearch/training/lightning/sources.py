"""Hashes of the user's code, so that a study can tell when its model or its data has changed."""

import ast
import hashlib
import inspect
import sys
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from regsearch.spec.build import resolve
from regsearch.spec.space import Choice, Fixed, leaves
from regsearch.spec.study import StudySpec

_INSTALLED = {"site-packages", "dist-packages"}
_PLAIN = (int, float, complex, str, bytes, type(None))


def source_hashes(spec: StudySpec) -> dict[str, str]:
    """By file, or by name for what has no file. Comments and layout don't count."""
    hasher = _Hasher(spec.import_root.resolve())
    for record in (spec.model, spec.data):
        if record.class_path is not None:
            hasher.add(resolve(record.class_path, spec.import_root), anywhere=True)
    searched = [
        leaf.value if isinstance(leaf, Fixed) else leaf.values
        for leaf in leaves(spec.search or {}).values()
        if isinstance(leaf, Fixed | Choice)
    ]
    nested = [spec.model.init_args, spec.data.init_args, spec.train.trainer, searched]
    for target in _named(nested, spec.import_root):
        hasher.add(target)
    return dict(sorted(hasher.hashes.items()))


def _named(node: Any, root: Path) -> Iterator[Any]:
    if isinstance(node, Mapping):
        if "class_path" in node:
            yield resolve(node["class_path"], root)
        yield from _named(list(node.values()), root)
    elif isinstance(node, list | tuple):
        for item in node:
            yield from _named(item, root)
    elif not isinstance(node, _PLAIN):
        yield node


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


class _Hasher:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.hashes: dict[str, str] = {}
        self.seen: dict[int, Any] = {}

    def add(self, target: Any, *, anywhere: bool = False) -> None:
        """Files outside the root count only if `anywhere`: a new torch isn't a new model."""
        if isinstance(target, partial):
            self.add(target.func, anywhere=anywhere)
            return
        if not isinstance(target, type | FunctionType) and not inspect.ismodule(target):
            target = type(target)
        if id(target) in self.seen:
            return
        self.seen[id(target)] = target
        name = target.__name__ if inspect.ismodule(target) else target.__module__ or ""
        if name.partition(".")[0] == "regsearch":
            return
        if not inspect.ismodule(target) and (name == "__main__" or name not in sys.modules):
            self._add_code(target)
        elif file := getattr(sys.modules.get(name), "__file__", None):
            self._add_file(Path(file).resolve(), name if anywhere else None)
        for base in getattr(target, "__bases__", ()):
            self.add(base)

    def _add_file(self, file: Path, outside_name: str | None = None) -> None:
        local = file.is_relative_to(self.root) and not _INSTALLED & set(
            file.relative_to(self.root).parts
        )
        key = file.relative_to(self.root).as_posix() if local else outside_name
        if key is None or key in self.hashes or file.suffix != ".py":
            return
        try:
            tree = ast.parse(file.read_bytes())
        except (OSError, SyntaxError):
            return
        self.hashes[key] = _digest(ast.unparse(tree))
        for imported in self._imports(tree, file):
            self._add_file(imported)

    def _imports(self, tree: ast.AST, file: Path) -> Iterator[Path]:
        for node in ast.walk(tree):
            if not isinstance(node, ast.Import | ast.ImportFrom):
                continue
            base, prefix = self.root, []
            if isinstance(node, ast.ImportFrom):
                base = file.parents[min(node.level, len(file.parents)) - 1] if node.level else base
                prefix = node.module.split(".") if node.module else []
            for alias in node.names:
                path = base
                for part in (*prefix, *alias.name.split(".")):
                    path = path / part
                    if path == self.root / "regsearch":
                        break
                    found = (path.with_name(f"{part}.py"), path / "__init__.py")
                    yield from filter(Path.is_file, found)

    def _add_code(self, target: Any) -> None:
        """A class or function of a script or notebook, which reaches a worker as bytecode."""
        members = vars(target) if isinstance(target, type) else {"": target}
        parts = []
        for name, member in sorted(members.items()):
            member = getattr(member, "__func__", None) or getattr(member, "fget", member)
            member = inspect.unwrap(member) if isinstance(member, FunctionType) else member
            if isinstance(member, FunctionType):
                parts.append(f"{name} {self._function(member)}")
            elif not name.startswith("_"):
                parts.append(f"{name} {self._value(member)}")
        key = target.__qualname__
        self.hashes[key] = _digest(self.hashes.get(key, "") + "\n".join(parts))

    def _function(self, function: FunctionType) -> str:
        names = sorted(_global_names(function.__code__) & function.__globals__.keys())
        used = [function.__globals__[name] for name in names]
        used += [cell.cell_contents for cell in function.__closure__ or ()]
        used += [function.__defaults__, function.__kwdefaults__]
        return self._value([function.__code__, *used])

    def _value(self, value: Any) -> str:
        if isinstance(value, CodeType):
            return self._value([value.co_code, value.co_names, value.co_consts])
        if isinstance(value, dict):
            value = list(value.items())
        if isinstance(value, list | tuple):
            return f"[{' '.join(map(self._value, value))}]"
        if isinstance(value, set | frozenset):
            return str(sorted(map(self._value, value)))
        if isinstance(value, _PLAIN):
            return repr(value)
        self.add(value)
        return getattr(value, "__qualname__", type(value).__qualname__)


def _global_names(code: CodeType) -> set[str]:
    inner = [_global_names(item) for item in code.co_consts if isinstance(item, CodeType)]
    return set(code.co_names).union(*inner)

"""From a study and one trial's params to a module."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

from torch import nn

from regsearch.errors import InputError
from regsearch.knobs import KNOBS, ModelKind
from regsearch.modules.base import RegularizedModule
from regsearch.modules.callback import Regularize
from regsearch.modules.layers import is_ours
from regsearch.modules.mlp import MLP
from regsearch.modules.settings import TABLE, takes_any_keyword
from regsearch.modules.shape import Shape
from regsearch.spec.build import build, resolve, with_params
from regsearch.spec.study import StudySpec


@dataclass(frozen=True)
class Assembly:
    module: Any
    # Carries the knobs that are on, for a module that isn't ours.
    regularize: Regularize | None

    @property
    def settings(self) -> Mapping[str, Any]:
        return (self.regularize or Regularize()).settings_for(self.module)


def lightning_of(module: object) -> ModuleType:
    """`pytorch_lightning` or `lightning.pytorch`; each refuses the other's modules."""
    for base in type(module).__mro__:
        package, _, rest = base.__module__.partition(".core.")
        if package in ("pytorch_lightning", "lightning.pytorch") and rest == "module":
            return import_module(package)
    hint = " Pass it as `network` to regsearch.RegularizedModule." * isinstance(module, nn.Module)
    raise InputError(
        f"model.class_path must give a LightningModule; got {type(module).__name__}.{hint}"
    )


def kind_in(spec: StudySpec, module: nn.Module) -> ModelKind:
    """A user's subclass of `MLP` is their own class, and must be built again as one."""
    return spec.built_in or ("subclass" if is_ours(module) else "other")


def assemble(spec: StudySpec, params: Mapping[str, Any], shape: Shape | None) -> Assembly:
    """A new module, and new objects inside it. Its weights come from the global generator."""
    model, root = with_params(spec, params).model, spec.import_root
    target = resolve(model.class_path, root)
    given, settings = dict(model.init_args), {}
    knobs = {name: value for name, value in params.items() if name in KNOBS and value is not None}
    chosen: dict[str, Any] = {name: list(patterns) for name, patterns in spec.layers if patterns}
    if isinstance(target, type) and issubclass(target, MLP) and params.get("model.depth") == 0:
        # A search over depth may draw these for a linear model, which has nowhere to put them.
        for name in ("dropout", "norm"):
            given.pop(name, None)
            knobs.pop(name, None)
    if spec.built_in:
        given = {"task": spec.data.task} | given
        given = {name: value for name, value in given.items() if value is not None}
        given, knobs, chosen = given | knobs | chosen, {}, {}
    elif isinstance(target, type) and issubclass(target, RegularizedModule):
        # A subclass needn't pass on the arguments that it inherits.
        named = TABLE if takes_any_keyword(target) else _parameters(target)
        settings = {name: given.pop(name) for name in TABLE if name in given and name not in named}
    node = {"class_path": target, "init_args": given}
    module = build(_with_sizes(node, shape, spec, outermost=True) if shape else node, root)
    lightning_of(module)
    if not is_ours(module):
        return Assembly(module, Regularize(**chosen, **knobs) if knobs else None)
    if shape and not spec.built_in:
        scaling = module.settings["input_scaling"] or "standard"
        settings = {
            "task": shape.task,
            "numeric": shape.numeric,
            "input_scaling": scaling,
        } | settings
    elif spec.data.task and not spec.built_in:
        settings = {"task": spec.data.task} | settings
    module.configure_knobs(**settings | chosen | knobs)
    return Assembly(module, None)


def _parameters(target: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(target).parameters
    except (TypeError, ValueError):
        return {}


def _with_sizes(node: Any, shape: Shape, spec: StudySpec, *, outermost: bool) -> Any:
    """A part of the module gets only the sizes that it can't be built without."""
    if type(node) is not dict or "class_path" not in node or node.get("partial"):
        return node
    target = resolve(node["class_path"], spec.import_root)
    offered = shape.sizes()
    if isinstance(target, type) and issubclass(target, RegularizedModule):
        offered |= {"task": shape.task, "numeric": shape.numeric}
    bound = target.keywords if isinstance(target, partial) else {}
    sizes = {
        name: offered[name]
        for name, parameter in _parameters(target).items()
        if name in offered and name not in bound
        if outermost or parameter.default is parameter.empty
    }
    given = {
        name: _with_sizes(value, shape, spec, outermost=False)
        for name, value in (node.get("init_args") or {}).items()
    }
    return node | {"init_args": sizes | given}

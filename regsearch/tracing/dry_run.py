"""Running a module's training step so that nothing is left of it."""

import inspect
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from types import FunctionType
from typing import Any

import torch
from pytorch_lightning.utilities.seed import isolate_rng
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.optim import Optimizer

from regsearch.tracing.nested import leaves

# Copying larger tensors could exhaust a device's memory, and steps seldom write to them.
LARGEST_SAVED = 2**20
_STEPS = ("forward", "training_step")
_SILENCED = (
    *("log", "log_dict", "print", "clip_gradients"),
    *("toggle_optimizer", "untoggle_optimizer"),
)


def _items(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _refill(container: Any, contents: Any) -> None:
    if list(map(id, _items(container))) != list(map(id, _items(contents))):
        container.clear()
        (container.update if isinstance(container, dict | set) else container.extend)(contents)


def _put_back(tensor: Tensor, value: Tensor) -> None:
    tensor.requires_grad_(value.requires_grad)
    if tensor.shape != value.shape:
        tensor.data = value.data
    elif not tensor.equal(value):
        tensor.data.copy_(value)


def _save_items(undo: ExitStack, container: Any) -> None:
    contents = dict(container) if isinstance(container, dict) else list(container)
    undo.callback(_refill, container, contents)


def _is_library(function: FunctionType) -> bool:
    return "site-packages" in function.__code__.co_filename


def _save(undo: ExitStack, value: Any, depth: int) -> None:
    if isinstance(value, Tensor):
        dense = value.layout == torch.strided and not value.is_inference()
        if dense and value.is_leaf and value.numel() <= LARGEST_SAVED:
            saved = value.detach().clone().requires_grad_(value.requires_grad)
            undo.callback(_put_back, value, saved)
    elif isinstance(value, torch.Generator):
        undo.callback(value.set_state, value.get_state())
    elif isinstance(value, dict | list | set | deque) and depth:
        _save_items(undo, value)
        for item in value.values() if isinstance(value, dict) else value:
            _save(undo, item, depth - 1)
    elif isinstance(value, FunctionType) and depth and not _is_library(value):
        # A hook or a step may collect what it sees in a list outside the module.
        with suppress(ValueError):
            outside = inspect.getclosurevars(value)
            for item in (*outside.nonlocals.values(), *outside.globals.values()):
                if isinstance(item, dict | list | set | deque):
                    _save_items(undo, item)


@contextmanager
def preserved(module: nn.Module) -> Iterator[None]:
    """Afterwards the module's tensors and attributes, and the global generators, are as before."""
    with ExitStack() as undo:
        undo.enter_context(isolate_rng(include_cuda=torch.cuda.is_initialized()))
        for layer in module.modules():
            # A lazy layer can't be made lazy again.
            if not any(map(is_lazy, (*layer.parameters(False), *layer.buffers(False)))):
                _save(undo, vars(layer), depth=3)
        for method in {
            getattr(type(layer), name, None) for layer in module.modules() for name in _STEPS
        }:
            _save(undo, method, depth=1)
        for parameter in module.parameters():
            if not is_lazy(parameter):
                undo.callback(setattr, parameter, "grad", parameter.grad)
                parameter.grad = None
        yield


class _Idle:
    """An optimizer or a scheduler whose values can be read, and whose methods do nothing."""

    def __init__(self, real: Any) -> None:
        self.real = real

    def __getattr__(self, name: str) -> Any:
        value = getattr(self.real, name, None)
        acts = name in ("step", "zero_grad") or name.endswith("_step")
        return self._call_closure if acts else self if name == "optimizer" else value

    @staticmethod
    def _call_closure(*args: Any, **kwargs: Any) -> Any:
        return next((value() for value in (*args, *kwargs.values()) if callable(value)), None)


def _idle(things: list[Any], *_: Any, **__: Any) -> Any:
    """As Lightning gives them: none, one, or a list."""
    idle = [_Idle(thing) for thing in things]
    return idle if idle[1:] else next(iter(idle), None)


def new_optimizers(module: Any) -> list[Optimizer]:
    """None if the module can't make them outside a fit."""
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        found = leaves(module.configure_optimizers(), Optimizer)
        return list(dict.fromkeys(optimizer for _, optimizer in found))
    return []


def disarm(module: Any, optimizers: list[Optimizer], backward: Callable[..., None]) -> None:
    """Keep a step from logging or optimizing. Only for use inside `preserved`."""
    schedulers = []
    with suppress(RuntimeError, AttributeError):
        schedulers = [config.scheduler for config in module.trainer.lr_scheduler_configs]
    vars(module).update(
        dict.fromkeys(_SILENCED, lambda *args, **kwargs: None),
        manual_backward=backward,
        optimizers=partial(_idle, optimizers),
        lr_schedulers=partial(_idle, schedulers or optimizers),
    )


def default_step(module: Any, batch: Any) -> Any:
    """`training_step` or, for a module that has none, `forward` on the batch's first item."""
    if not hasattr(module, "training_step"):
        return module(batch[0] if isinstance(batch, tuple | list) else batch)
    takes_index = len(inspect.signature(module.training_step).parameters) > 1
    return module.training_step(batch, *[0] * takes_index)

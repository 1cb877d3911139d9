"""Temporary changes to objects that aren't ours, each undone when an ExitStack closes."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from types import MethodType
from typing import Any


def overrides(module: object, hook: str) -> bool:
    """Whether the module has its own version of a Lightning hook, in either namespace."""
    home = getattr(getattr(module, hook), "__module__", "")
    return not home.startswith(("pytorch_lightning.", "lightning.pytorch."))


def is_named(callback: object, *names: str) -> bool:
    """Whether it is one of these Lightning classes, from either namespace, or a subclass."""
    return any(base.__name__ in names for base in type(callback).__mro__)


def assign(undo: ExitStack, owner: object, name: str, value: Any) -> None:
    undo.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)


def wrap(undo: ExitStack, owner: object, name: str, around: Callable[..., Any]) -> None:
    """Send calls of one object's method to `around(method, *args, **kwargs)`."""
    method = getattr(owner, name)

    # A real method with the same signature: Lightning inspects it, and schedulers wrap it again.
    @wraps(getattr(method, "__func__", method))
    def wrapper(_: object, *args: Any, **kwargs: Any) -> Any:
        return around(method, *args, **kwargs)

    if name in vars(owner):
        undo.callback(setattr, owner, name, method)
    else:
        undo.callback(vars(owner).pop, name, None)
    setattr(owner, name, MethodType(wrapper, owner))

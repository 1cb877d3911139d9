"""Find which regularizers a network needs, and how strongly."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from regsearch.errors import InputError, StudyError, UnlikeTrainingWarning

if TYPE_CHECKING:
    from regsearch.api import Result, load, run
    from regsearch.modules.base import RegularizedModule
    from regsearch.modules.callback import Regularize
    from regsearch.modules.convnet import ConvNet
    from regsearch.modules.mlp import MLP
    from regsearch.search.prune_callback import Prune
    from regsearch.search.pruner import RungPruner
    from regsearch.search.sampling import suggest

__all__ = [
    "MLP",
    "ConvNet",
    "InputError",
    "Prune",
    "Regularize",
    "RegularizedModule",
    "Result",
    "RungPruner",
    "StudyError",
    "UnlikeTrainingWarning",
    "load",
    "run",
    "suggest",
]

# Loaded on first use, so that `import regsearch` costs nothing.
_HOMES = {
    "MLP": "modules.mlp",
    "ConvNet": "modules.convnet",
    "Prune": "search.prune_callback",
    "Regularize": "modules.callback",
    "RegularizedModule": "modules.base",
    "Result": "api",
    "RungPruner": "search.pruner",
    "load": "api",
    "run": "api",
    "suggest": "search.sampling",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'regsearch' has no attribute {name!r}")
    return getattr(import_module(f"regsearch.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

"""The sampler and the pruner that a study names."""

import inspect
from typing import Any

import optuna
from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler

from regsearch.errors import InputError
from regsearch.search.pruner import RungPruner
from regsearch.spec.build import build, resolve
from regsearch.spec.seeds import derive_seed
from regsearch.spec.study import Import, StudySpec


def make_sampler(spec: StudySpec, *, trials_so_far: int) -> BaseSampler:
    # A sampler's random state isn't stored, so the same seed would repeat the first trials.
    seed = derive_seed(spec.seed, "sampler", trials_so_far)
    if spec.sampler == "tpe":
        return optuna.samplers.TPESampler(seed=seed)
    if not isinstance(spec.sampler, Import):
        return optuna.samplers.RandomSampler(seed=seed)
    accepted = inspect.signature(resolve(spec.sampler.class_path, spec.import_root)).parameters
    seeded = "seed" in spec.sampler.init_args
    extra = {"seed": seed} if "seed" in accepted and not seeded else {}
    sampler: BaseSampler = _outside("sampler", BaseSampler, spec, extra)
    if seeded and trials_so_far:
        sampler.reseed_rng()
    return sampler


def make_pruner(spec: StudySpec, *, steps: int) -> BasePruner:
    match spec.pruner:
        case "auto":
            return RungPruner(steps)
        case "none":
            return optuna.pruners.NopPruner()
        case "median":
            return optuna.pruners.MedianPruner()
        case "hyperband":
            return optuna.pruners.HyperbandPruner(max_resource=steps)
    pruner: BasePruner = _outside("pruner", BasePruner, spec, {})
    return pruner


def rungs_of(pruner: BasePruner) -> frozenset[int] | None:
    """The steps at which a worker must wait for this pruner; None is all of them."""
    if isinstance(pruner, optuna.pruners.NopPruner):
        return frozenset()
    return frozenset(pruner.rungs) if isinstance(pruner, RungPruner) else None


def _outside(key: str, base: type, spec: StudySpec, extra: dict[str, int]) -> Any:
    try:
        built = build(getattr(spec, key), spec.import_root, **extra)
    except (TypeError, ValueError, ImportError) as error:
        raise InputError(f"{key}: {error}") from None
    if not isinstance(built, base):
        raise InputError(f"{key} must be an Optuna {key}; got {type(built).__name__}.")
    return built

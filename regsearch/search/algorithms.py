"""The sampler and the pruner that a study names."""

import inspect
import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import optuna
from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler

from regsearch.errors import InputError
from regsearch.search.pruner import RungPruner
from regsearch.search.sampling import draw
from regsearch.spec.build import build, resolve
from regsearch.spec.seeds import derive_seed
from regsearch.spec.space import Space, parse_space
from regsearch.spec.study import Import, StudySpec

# A dry run's trials. Before the fewest, an optional range may by chance have been on in them all.
_FEWEST, _MOST = 10, 30
_PLAIN_SPACE = {name: {"low": 0, "high": 0.5} for name in ("dropout", "input_dropout")}


def make_sampler(spec: StudySpec, *, trials_so_far: int) -> BaseSampler:
    # A sampler's random state isn't stored, so the same seed would repeat the first trials.
    seed = derive_seed(spec.seed, "sampler", trials_so_far)
    if spec.sampler == "tpe":
        return optuna.samplers.TPESampler(seed=seed)
    if not isinstance(spec.sampler, Import):
        return optuna.samplers.RandomSampler(seed=seed)
    target = resolve(spec.sampler.class_path, spec.import_root)
    # A seed may also fix a grid's order or a sequence's scrambling, which `reseed_rng` keeps.
    if getattr(target, "reseed_rng", None) is not BaseSampler.reseed_rng:
        seed = derive_seed(spec.seed, "sampler", 0)
    unseeded = "seed" in inspect.signature(target).parameters.keys() - spec.sampler.init_args.keys()
    sampler: BaseSampler = _outside(
        "sampler", BaseSampler, spec, {"seed": seed} if unseeded else {}
    )
    if trials_so_far:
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


def check_algorithms(spec: StudySpec, space: Space, *, steps: int) -> None:
    """Try them on made-up scores. Many import a package, or see the space, only in mid-study."""
    with optuna_logging(optuna.logging.ERROR), warnings.catch_warnings(action="ignore"):
        if isinstance(spec.pruner, Import):
            pruner = make_pruner(spec, steps=steps)
            with _blamed_on("pruner"):
                _try_pruner(pruner, steps)
        if isinstance(spec.sampler, Import):
            make_sampler(spec, trials_so_far=0)
            with _blamed_on("sampler"):
                _try_sampler(spec, space)


def _try_pruner(pruner: BasePruner, steps: int) -> None:
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0), pruner=pruner)
    for number in range(_FEWEST):
        trial = study.ask()
        for step in range(1, min(steps, _MOST) + 1):
            trial.report(number + 1 / step, step)
            trial.should_prune()
        study.tell(trial, number)


def _try_sampler(spec: StudySpec, space: Space) -> None:
    if _dry_run(spec, space):
        return
    try:
        falls_back = _dry_run(spec, parse_space(_PLAIN_SPACE))
    except ImportError:
        raise
    except Exception:
        # Some, such as a grid, work on no space but their own.
        return
    if falls_back:
        raise InputError(
            "it can model no key of this search space, and would draw them all at random. "
            "Search a range that isn't optional, or choose another sampler."
        )


def _dry_run(spec: StudySpec, space: Space) -> bool:
    """Whether the sampler comes to sample some of the space jointly."""
    assert isinstance(spec.sampler, Import)
    study = optuna.create_study(sampler=make_sampler(spec, trials_so_far=0))
    stopped, rng = [], random.Random(0)
    study.stop = lambda: stopped.append(True)  # type: ignore[method-assign]
    for number in range(_MOST + spec.sampler.init_args.get("n_startup_trials", 0)):
        trial = study.ask()
        draw(space, trial)
        # Refuses a value that lies outside its range.
        optuna.create_trial(params=trial.params, distributions=trial.distributions, value=0)
        if not trial.params or (number >= _FEWEST and trial.relative_params):
            return True
        study.tell(trial, rng.random())
        if stopped:
            break
    return False


@contextmanager
def optuna_logging(level: int) -> Iterator[None]:
    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(level)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(before)


@contextmanager
def _blamed_on(key: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        # Optuna raises an error of its own from the one that names the module.
        if not (module := error.name or getattr(error.__cause__, "name", None)):
            raise InputError(f"{key}: {error}") from None
        package = module.partition(".")[0]
        raise InputError(
            f"{key}: it needs the package {package}. Install it with: pip install {package}"
        ) from None
    except (TypeError, ValueError) as error:
        raise InputError(f"{key}: {error}") from None


def _outside(key: str, base: type, spec: StudySpec, extra: dict[str, int]) -> Any:
    with _blamed_on(key):
        built = build(getattr(spec, key), spec.import_root, **extra)
    if not isinstance(built, base):
        raise InputError(f"{key} must be an Optuna {key}; got {type(built).__name__}.")
    return built

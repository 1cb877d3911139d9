"""Data from `data.class_path`: set up once under the study's seed, and kept between trials."""

import copy
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from types import ModuleType
from typing import Any

from torch.utils.data import Dataset

from regsearch.errors import InputError
from regsearch.modules.patching import overrides
from regsearch.modules.preprocessing import training_sample
from regsearch.modules.seeds import seeded
from regsearch.modules.shape import Shape
from regsearch.spec.build import build
from regsearch.spec.seeds import derive_seed
from regsearch.spec.study import StudySpec
from regsearch.training.lightning.audit import Audit, flattened
from regsearch.training.lightning.scratch import agrees_with_other_workers, prepare_once
from regsearch.training.lightning.tally import loader_in
from regsearch.training.lightning.tensor_loader import quickened

LOADER_HOOKS = ("train_dataloader", "val_dataloader", "test_dataloader")
TRANSFER_HOOKS = ("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer")


def _has(owner: Any, hook: str) -> bool:
    return hasattr(owner, hook) and overrides(owner, hook)


def carrier(lightning: ModuleType, hooks: Mapping[str, Callable[..., Any]]) -> Any:
    """A DataModule, of the kind that this Lightning accepts, with these methods."""
    data = lightning.LightningDataModule()
    vars(data).update(hooks)
    return data


class OwnData:
    def __init__(self, spec: StudySpec, job_id: str, setting: str = "") -> None:
        """`setting` names the values of `data.X`, and the rank."""
        self.seed, self.job_id = spec.seed, job_id
        # Only `shape` reads this, and only for a built-in module.
        self.task = spec.model.init_args.get("task") or spec.data.task
        with seeded(self.seed):
            made = build(spec.data, spec.import_root)
        self.source: Any = made if hasattr(made, "train_dataloader") else None
        self.loaders = {} if self.source is not None else _named_loaders(made)
        self.stages: set[str] = set()
        self.scored = loader_in(spec.objective.metric) or 0
        self.limited = spec.train.trainer.get("limit_train_batches") not in (None, 1.0)
        self.audit: Audit | None = None
        self.key = f"{job_id}-{derive_seed(setting)}"

    @property
    def has_test(self) -> bool:
        return "test_dataloader" in self.loaders or _has(self.source, "test_dataloader")

    @cached_property
    def shape(self) -> Shape:
        """For a built-in module that wasn't told its sizes. It takes a pass over the data."""
        self.set_up("fit", None)
        with seeded(self.seed):
            loader = (
                self.loaders[LOADER_HOOKS[0]] if self.loaders else self.source.train_dataloader()
            )
            x, y = training_sample(loader)
        task = self.task or ("regression" if y.is_floating_point() else "classification")
        outputs = y[0].numel()
        if task == "classification" and outputs == 1:
            outputs = max(2, int(y.max()) + 1)
        inputs = tuple(x.shape[1:])
        # Grey images may come without their channel axis.
        return Shape((1, *inputs) if len(inputs) == 2 else inputs, outputs, task)

    def set_up(self, stage: str, trainer: Any) -> None:
        if self.source is None or stage in self.stages:
            return
        if stage != "fit":
            self.set_up("fit", trainer)
        self.source.trainer = trainer
        with seeded(self.seed):
            prepared = not self.stages and prepare_once(self.source, self.job_id)
        try:
            self._set_up(stage)
        except Exception:
            # Another worker's `prepare_data` won't do if it sets attributes, or ran with other
            # values of `data.X`.
            if prepared or self.stages or not prepare_once(self.source, self.job_id, again=True):
                raise
            self._set_up(stage)
        self.source.trainer = None
        self.stages.add(stage)

    def _set_up(self, stage: str) -> None:
        assert self.source is not None
        with seeded(self.seed):
            getattr(self.source, "setup", nothing)(stage)
            if stage == "fit":
                self.source.train_dataloader()

    def datamodule(self, lightning: ModuleType, trainer: Any, *, seed: int, test: bool) -> Any:
        """For one Trainer. With `test`, the test loader stands in for the validation loader."""
        self.set_up("test" if test else "fit", trainer)
        hooks: dict[str, Any] = {
            name: partial(lambda loader: loader, loader) for name, loader in self.loaders.items()
        }
        own = copy.copy(self.source)
        if own is not None:
            own.trainer = trainer
            names = (*LOADER_HOOKS, *TRANSFER_HOOKS)
            hooks = {name: getattr(own, name) for name in names if _has(own, name)}
        makers = {
            name: partial(self._make, hooks[name], trainer) for name in hooks.keys() & LOADER_HOOKS
        }
        if "val_dataloader" in makers:
            audit = self._audit(makers, test)
            makers["val_dataloader"] = partial(
                audit.scored, makers["val_dataloader"], makers["test_dataloader"] if test else None
            )
        hooks |= {name: partial(self._load, make, trainer, seed) for name, make in makers.items()}
        if not isinstance(own, lightning.LightningDataModule):
            return carrier(lightning, hooks)
        # The module may read `trainer.datamodule`, so it gets the real thing, already set up.
        vars(own).update(hooks, prepare_data=None, setup=nothing, teardown=nothing)
        return own

    def _audit(self, makers: Mapping[str, Callable[[], Any]], test: bool) -> Audit:
        if self.audit is None:
            audit = Audit(
                makers["train_dataloader"](),
                makers["val_dataloader"](),
                seed=self.seed,
                scored=self.scored,
                limited=self.limited,
            )
            if not agrees_with_other_workers(self.key, audit.hashes.get("validation", "")):
                raise InputError(
                    "The validation rows differ from one worker to the next, so trials can't be "
                    "compared, and one worker's test rows may be another's training rows. Give "
                    "whatever draws the split a fixed seed."
                )
            self.audit = audit
        if test and self.audit.test is None:
            self.audit.add_test(makers["test_dataloader"]())
        return self.audit

    def _make(self, make: Callable[[], Any], trainer: Any) -> Any:
        # Some modules draw their split here, not in `setup`; others a new sample at each reload.
        reloads = bool(trainer.reload_dataloaders_every_n_epochs)
        with seeded(self.seed + trainer.current_epoch * reloads):
            return make()

    def _load(self, make: Callable[[], Any], trainer: Any, seed: int) -> Any:
        loaders = make()
        # A loader's private generator would carry its state from one trial to the next.
        for loader in flattened(loaders):
            for holder in (loader, getattr(loader, "sampler", None)):
                if hasattr(generator := getattr(holder, "generator", None), "manual_seed"):
                    generator.manual_seed(derive_seed(seed, trainer.current_epoch))  # type: ignore[union-attr]
        return quickened(loaders)


def nothing(stage: str | None = None) -> None:
    pass


def _named_loaders(made: Any) -> dict[str, Any]:
    rule = "data.class_path must give a LightningDataModule, or (train, val[, test]) loaders"
    if not isinstance(made, tuple | list) or len(made) not in (2, 3):
        raise InputError(f"{rule}; got {type(made).__name__}.")
    loaders = {name: one for name, one in zip(LOADER_HOOKS, made, strict=False) if one is not None}
    for loader in loaders.values():
        if isinstance(loader, Iterator):
            raise InputError(f"{rule}; got an iterator, which the first epoch would use up.")
        if isinstance(loader, Dataset) and not hasattr(loader, "__iter__"):
            raise InputError(f"{rule}; got a {type(loader).__name__}. Wrap it in a DataLoader.")
    return loaders

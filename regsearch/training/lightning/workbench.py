"""Puts a module, its data and a Trainer together, for a fit, a probe or a score alike."""

import gc
import logging
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

import torch

from regsearch.data.store import open_dataset
from regsearch.modules.assembly import Assembly, assemble, lightning_of
from regsearch.modules.layers import is_ours
from regsearch.modules.norms import KEPT_PLACES
from regsearch.modules.patching import is_named, overrides
from regsearch.modules.restoring import restore
from regsearch.modules.seeds import seed_all
from regsearch.modules.shape import Shape
from regsearch.regularizers.input_scaling import InputScaler
from regsearch.spec.build import build, with_params
from regsearch.spec.study import StudySpec
from regsearch.training.lightning.logger import Recorder
from regsearch.training.lightning.own_data import OwnData, carrier, nothing
from regsearch.training.lightning.row_data import Batches, RowData
from regsearch.training.lightning.scratch import prepare_once, scratch_folder
from regsearch.training.messages import Job, Slot

# The user's data stays set up for this many settings of `data.X`.
KEPT_DATA = 4
# Lightning's advice about arguments that are the study's doing.
_UNWANTED_ADVICE = (
    ".*smaller than the logging interval",
    ".*does not have many workers",
    ".*when logging on epoch level in distributed setting",
    ".*isinstance.treespec, LeafSpec",
    ".*GPU available but not used",
)


@dataclass(frozen=True)
class Rig:
    trainer: Any
    assembly: Assembly
    datamodule: Any
    shape: Shape | None
    # Scales the rows of the study's dataset for a module that isn't ours.
    scaler: InputScaler | None

    @property
    def module(self) -> Any:
        return self.assembly.module


@cache
def as_checkpoint(mixin: type, lightning: ModuleType) -> type:
    """The mixin as a callback of the kind that Lightning calls last."""
    return type(mixin.__name__, (mixin, lightning.callbacks.Checkpoint), {})


class Workbench:
    def __init__(self, job: Job, slot: Slot) -> None:
        self.job, self.slot = job, slot
        self.rows = RowData(open_dataset(job.dataset), slot) if job.dataset else None
        self._own_data: dict[str, OwnData] = {}
        self._frozen = False
        for message in _UNWANTED_ADVICE:
            warnings.filterwarnings("ignore", message)

    def sweep(self) -> None:
        """A module and its Trainer point at each other, so only the collector frees them."""
        gc.collect()
        if not self._frozen:
            # By now the libraries are loaded. Walking them again would cost more than a small fit.
            gc.freeze()
            self._frozen = True

    def own_data(self, params: Mapping[str, Any]) -> OwnData:
        spec = with_params(self.job.spec, params)
        key = repr(sorted((k, v) for k, v in params.items() if k.startswith("data.")))
        data = self._own_data.pop(key, None) or OwnData(
            spec, self.job.id, f"{key} {self.slot.rank}"
        )
        self._own_data = dict([*self._own_data.items(), (key, data)][-KEPT_DATA:])
        return data

    def has_test(self, params: Mapping[str, Any]) -> bool:
        return len(self.rows.dataset.test) > 0 if self.rows else self.own_data(params).has_test

    @contextmanager
    def rig(
        self,
        params: Mapping[str, Any],
        mixin: type,
        arguments: Sequence[Any],
        *,
        weights_seed: int,
        order_seed: int,
        refit: bool = False,
        test: bool = False,
        restore_from: Mapping[str, Any] | None = None,
        regularized: bool = True,
        **options: Any,
    ) -> Iterator[tuple[Rig, Any]]:
        """Everything new, with a callback made of `mixin(*arguments)`.

        With `test`, the test rows stand in for the validation rows, and every rank gets them all.
        With `restore_from`, the module is the one that users get from that checkpoint.
        `options` replace the study's Trainer arguments.
        """
        spec = with_params(self.job.spec, params)
        own = None if self.rows else self.own_data(params)
        shape = self.rows.shape if self.rows else _shape_from(own, spec)
        seed_all(weights_seed)
        if restore_from:
            assembly = Assembly(restore(self.job.spec, restore_from), None)
            # Users won't call these again either.
            vars(assembly.module).update(setup=nothing, configure_model=nothing)
        else:
            assembly = assemble(self.job.spec, params, shape)
        module, lightning = assembly.module, lightning_of(assembly.module)
        if self.job.norms_after and not restore_from:
            vars(module)[KEPT_PLACES] = self.job.norms_after
        callback = as_checkpoint(mixin, lightning)(*arguments)
        ours = (
            [assembly.regularize, callback] if assembly.regularize and regularized else [callback]
        )
        with tempfile.TemporaryDirectory(prefix="regsearch-fit-", dir=scratch_folder()) as root:
            trainer = self._trainer(spec, lightning, ours, root, options)
            if overrides(module, "prepare_data"):
                module.trainer = trainer
                prepare_once(module, self.job.id)
                module.prepare_data = None
            scaler = None
            if own:
                data = own.datamodule(lightning, trainer, seed=order_seed, test=test)
            else:
                scaler = (
                    None if restore_from and is_ours(module) else self._preprocess(module, refit)
                )
                data = carrier(lightning, self._loaders(spec, scaler, order_seed, refit, test))
            yield Rig(trainer, assembly, data, shape, scaler), callback

    def _preprocess(self, module: Any, refit: bool) -> InputScaler | None:
        assert self.rows is not None
        if not is_ours(module):
            return self.rows.scaler(refit)
        x, y = self.rows.sample(refit)
        module.fit_preprocessing(x, y)
        return None

    def _loaders(
        self, spec: StudySpec, scaler: InputScaler | None, seed: int, refit: bool, test: bool
    ) -> dict[str, Any]:
        rows, size = self.rows, spec.train.batch_size
        assert rows is not None and size is not None
        scored = rows.dataset.test if test else rows.dataset.folds[0].validation
        train = Batches(rows, rows.training_rows(refit), batch_size=size, scaler=scaler, seed=seed)
        validation = Batches(rows, scored, batch_size=size, scaler=scaler, shard=not test)
        return {"train_dataloader": lambda: train, "val_dataloader": lambda: validation}

    def _trainer(
        self,
        spec: StudySpec,
        lightning: ModuleType,
        ours: list[Any],
        root: str,
        options: Mapping[str, Any],
    ) -> Any:
        _quieten(lightning)
        given = build(dict(spec.train.trainer), spec.import_root)
        given = {name: value for name, value in given.items() if value is not None}
        callbacks = [
            callback
            for callback in _listed(given.pop("callbacks", None))
            if not is_named(callback, *_DISPLAYS)
        ]
        environments = import_module(f"{lightning.__name__}.plugins.environments")
        plugins = [*_listed(given.pop("plugins", None)), environments.LightningEnvironment()]
        device, ranks = torch.device(self.slot.device), self.slot.world_size
        strategy = "auto"
        if ranks > 1:
            strategy = lightning.strategies.DDPStrategy(find_unused_parameters=not spec.built_in)
        usual = {"num_sanity_val_steps": 0, "log_every_n_steps": 2**31}
        return lightning.Trainer(
            accelerator=device.type,
            devices=ranks if ranks > 1 or device.type == "cpu" else [device.index or 0],
            strategy=strategy,
            plugins=plugins,
            callbacks=callbacks + ours,
            logger=Recorder(root),
            default_root_dir=root,
            enable_progress_bar=False,
            enable_model_summary=False,
            **usual
            | given
            | {"max_epochs": spec.train.max_epochs, "enable_autolog_hparams": False}
            | dict(options),
        )


_DISPLAYS = ("ProgressBar", "ModelSummary")


@cache
def _quieten(lightning: ModuleType) -> None:
    name = lightning.__name__
    for package in (name, name.replace("pytorch_lightning", "lightning_fabric")):
        logging.getLogger(package).setLevel(logging.WARNING)


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def _shape_from(data: OwnData | None, spec: StudySpec) -> Shape | None:
    sizes = ("in_channels" if spec.built_in == "convnet" else "in_features", "out_features")
    told = all(spec.model.init_args.get(name) is not None for name in sizes)
    return data.shape if data and spec.built_in and not told else None

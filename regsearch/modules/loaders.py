"""A Trainer's data, before the Trainer has read any."""

from collections.abc import Iterator
from typing import Any

from pytorch_lightning.utilities import CombinedLoader, move_data_to_device
from pytorch_lightning.utilities.seed import isolate_rng

from regsearch.modules.patching import overrides


def loader_of(trainer: Any, stage: str) -> Any:
    """As the user gave it, before the Trainer deals its rows out to the ranks."""
    # Lightning has no public way to it this early.
    return getattr(trainer, f"{getattr(stage, 'value', stage)}_loop")._data_source.dataloader()


def first_batch(trainer: Any, module: Any, stage: str) -> Any:
    """As the module's step would get it. None if reading it would take it away from the fit."""
    with isolate_rng(include_cuda=False):
        loaders = loader_of(trainer, stage)
        if not hasattr(loaders, "flattened"):
            loaders = CombinedLoader(loaders, "max_size_cycle" if stage == "fit" else "sequential")
        sources = [getattr(loader, "dataset", loader) for loader in loaders.flattened]
        if any(source is None or isinstance(source, Iterator) for source in sources):
            return None
        batch = next(iter(loaders), [None])[0]
        loaders.reset()

        def through(hook: str, batch: Any) -> Any:
            data = trainer.datamodule
            owner = data if data is not None and overrides(data, hook) else module
            return getattr(owner, hook)(batch, 0)

        if batch is None:
            return None
        batch = move_data_to_device(through("on_before_batch_transfer", batch), module.device)
        return through("on_after_batch_transfer", batch)

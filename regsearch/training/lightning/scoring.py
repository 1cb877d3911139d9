"""A saved model on the validation or the test data, by the module's own validation loop."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from regsearch.modules.assembly import Assembly
from regsearch.modules.patching import wrap
from regsearch.modules.restoring import load_saved, state_in
from regsearch.modules.seeds import seed_all
from regsearch.spec.build import with_params
from regsearch.training.lightning.guess import LossCapture, Losses
from regsearch.training.lightning.ranks import mean_over_ranks
from regsearch.training.lightning.tally import loader_in, logged_so_far, without_forks
from regsearch.training.lightning.workbench import Rig, Workbench


@dataclass(frozen=True)
class Scores:
    totals: dict[str, float]
    # In the loss that the step computed, if that could be told.
    losses: Losses | None = None
    # Why the module had to be built inside a Trainer, and not as `result.model()` builds it.
    needs_trainer: str | None = None


class _Loading:
    """A callback that has the saved state in the module when its first batch is scored."""

    def __init__(self, checkpoint: Mapping[str, Any] | None) -> None:
        self.checkpoint = checkpoint
        # If the module wasn't restored beforehand.
        self.assembly: Assembly | None = None

    def on_validation_start(self, trainer: Any, module: Any) -> None:
        if self.checkpoint and self.assembly:
            load_saved(self.assembly, self.checkpoint)
            module.to(trainer.strategy.root_device)

    def on_validation_batch_start(
        self, trainer: Any, module: Any, *args: Any, **kwargs: Any
    ) -> None:
        # It was saved after the module's own hooks had run, and those may swap weights in.
        if self.checkpoint:
            state_in(self.checkpoint).load_into(module)
            self.checkpoint = None


def _wind_forward(undo: ExitStack, rig: Rig, counters: Mapping[str, int]) -> None:
    """A loss may depend on the epoch or the step that it was scored at. `forward` gets 0 for
    both, as it will once the module is delivered."""
    depth = 0

    def forward(own: Any, *args: Any, **kwargs: Any) -> Any:
        nonlocal depth
        depth += 1
        try:
            return own(*args, **kwargs)
        finally:
            depth -= 1

    def counter(value: int) -> property:
        return property(lambda _: 0 if depth else value)

    wrap(undo, rig.module, "forward", forward)
    properties = {name: counter(value) for name, value in counters.items()}
    rig.trainer.__class__ = type("Trainer", (type(rig.trainer),), properties)


def score(bench: Workbench, checkpoint: Mapping[str, Any], *, test: bool, seed: int = 0) -> Scores:
    params = checkpoint["regsearch"]["params"]
    try:
        return validate(bench, params, checkpoint, restored=True, test=test, seed=seed)
    except (MemoryError, OSError):
        raise
    except Exception as error:
        scores = validate(bench, params, checkpoint, test=test, seed=seed)
        return Scores(scores.totals, scores.losses, f"{type(error).__name__}: {error}")


def validate(
    bench: Workbench,
    params: Mapping[str, Any],
    checkpoint: Mapping[str, Any] | None,
    *,
    test: bool,
    restored: bool = False,
    batches: int | None = None,
    seed: int = 0,
) -> Scores:
    """With no checkpoint, a new module is scored."""
    spec = with_params(bench.job.spec, params)
    options: dict[str, Any] = {}
    if test:
        options = {
            "limit_val_batches": batches or spec.train.trainer.get("limit_test_batches"),
            "overfit_batches": 0,
            # Lightning's sampler would repeat rows to even out the ranks.
            "use_distributed_sampler": False,
        }
    metric, capture = spec.objective.metric, LossCapture()
    wanted = loader_in(metric) or 0

    def captured(step: Any, *args: Any, **kwargs: Any) -> Any:
        if (args[2:] or [kwargs.get("dataloader_idx", 0)])[0] != wanted:
            return step(*args, **kwargs)
        return capture.run(rig.module, args[0], lambda: step(*args, **kwargs))

    with (
        bench.rig(
            params,
            _Loading,
            [checkpoint],
            weights_seed=checkpoint["regsearch"].get("seed", spec.seed)
            if checkpoint
            else spec.seed,
            order_seed=spec.seed + seed,
            test=test,
            restore_from=checkpoint if restored else None,
            regularized=False,
            **options,
        ) as (rig, callback),
        ExitStack() as undo,
    ):
        callback.assembly = None if restored else rig.assembly
        wrap(undo, rig.module, "validation_step", captured)
        if checkpoint:
            _wind_forward(undo, rig, checkpoint["regsearch"].get("counters", {}))
        seed_all(spec.seed + seed)
        rig.trainer.validate(rig.module, datamodule=rig.datamodule, verbose=False)
        logged = logged_so_far(rig.trainer)
    totals = mean_over_ranks(without_forks(logged, metric), bench.slot)
    totals = {name: value for name, value in totals.items() if loader_in(name) in (None, wanted)}
    return Scores(totals, capture.losses(totals, metric))

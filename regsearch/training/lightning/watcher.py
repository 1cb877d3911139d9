"""The callback that follows a fit: it reports, keeps the best weights and decides when to stop."""

import math
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from regsearch.errors import InputError
from regsearch.modules.seeds import seed_all
from regsearch.modules.state import State, attributes_of
from regsearch.spec.seeds import derive_seed
from regsearch.spec.study import StudySpec
from regsearch.training.lightning.ranks import gather, mean_over_ranks
from regsearch.training.lightning.tally import Tally, require
from regsearch.training.messages import Channel, Ending, Progress, Slot, Snapshot, Train, Verdict

SNAPSHOT_SECONDS = 60.0
# Reading a loss stalls a GPU, and agreeing on it stalls a group, so there it is done this seldom.
STEPS_BETWEEN_CHECKS = 256
_KEY = "regsearch_course"


class Diverged(Exception):
    """Leaves the Trainer at once; a graceful stop would first validate the broken weights."""


@dataclass
class Course:
    """How a fit has gone so far."""

    curve: list[dict[str, float]] = field(default_factory=list)
    epochs: float = 0.0
    best_step: int | None = None
    best_score: float = math.inf
    best_weights: dict[str, Any] = field(default_factory=dict)
    # The other fields of their `State`.
    best_rest: dict[str, Any] = field(default_factory=dict)


def _ends_epoch(trainer: Any) -> bool:
    return trainer.is_last_batch or trainer.fit_loop.batch_idx + 1 >= trainer.num_training_batches


class Watcher:
    """Mixed with Lightning's `Checkpoint`, so that its hooks run after the module's."""

    # For modules that look at `trainer.checkpoint_callback`.
    best_model_path, best_model_score = "", None

    def __init__(self, channel: Channel, slot: Slot, spec: StudySpec, request: Train) -> None:
        self.channel, self.slot, self.request = channel, slot, request
        self.key, self.objective = request.fits[0].key, spec.objective
        self.patience = spec.train.patience if isinstance(spec.train.patience, int) else math.inf
        self.started = self.last_snapshot = time.monotonic()
        self.interval = float(os.environ.get("REGSEARCH_SNAPSHOT_SECONDS", SNAPSHOT_SECONDS))
        self.checks_each_step = slot.device == "cpu" and slot.world_size == 1
        self.course, self.tally = Course(), Tally()
        self.ending: Ending | None = None
        # The weights that were just validated, until their step is reported.
        self.validated: State | None = None
        self.new_attributes: dict[str, Any] = {}
        self.backward_loss: Tensor | None = None
        self.batches = 0
        self.snapshotting = False

    def meet(self, module: Any) -> None:
        """Note what the module holds as it is built, before any `setup`."""
        self.new_attributes = attributes_of(module, {})

    def state_of(self, module: Any) -> State:
        return State.of(module, self.new_attributes) if self.slot.rank == 0 else State()

    def setup(self, trainer: Any, module: Any, stage: str) -> None:
        trainer.callbacks = [*(other for other in trainer.callbacks if other is not self), self]

    def on_fit_start(self, trainer: Any, module: Any) -> None:
        # Lightning's DistributedSampler takes its seed from here.
        os.environ["PL_GLOBAL_SEED"] = str(self.request.seed % 2**31)
        self._seed_epoch()

    def _seed_epoch(self) -> None:
        """Each epoch has a seed of its own, so that a resumed fit draws what it would have."""
        seed_all(derive_seed(self.request.seed, int(self.course.epochs), self.slot.rank))

    def on_sanity_check_end(self, trainer: Any, module: Any) -> None:
        trainer.logger.take()

    def on_train_start(self, trainer: Any, module: Any) -> None:
        for step, metrics in enumerate(self.course.curve, 1):
            self.channel.send(Progress(step, {self.key: metrics}))

    def on_before_backward(self, trainer: Any, module: Any, loss: Tensor) -> None:
        if not module.automatic_optimization:
            scaler = getattr(trainer.precision_plugin, "scaler", None)
            loss = loss.detach().mean() / (scaler.get_scale() if scaler else 1)
            self.backward_loss = loss if self.backward_loss is None else self.backward_loss + loss

    def on_train_batch_end(
        self, trainer: Any, module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        loss = outputs.get("loss") if isinstance(outputs, Mapping) else None
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            loss = self.backward_loss
        self.backward_loss = None
        self.tally.add_step(trainer)
        self.batches += 1
        if loss is not None:
            self.tally.losses.append(loss if loss.dim() == 0 else loss.reshape(()))
        broken = self.checks_each_step and loss is not None and not math.isfinite(loss)
        if broken or self.batches % STEPS_BETWEEN_CHECKS == 0:
            self._check(trainer)

    def _check(self, trainer: Any) -> None:
        if not all(gather(self.tally.settle(trainer), self.slot)):
            self._count_epochs(trainer)
            raise Diverged

    def on_validation_start(self, trainer: Any, module: Any) -> None:
        if not trainer.sanity_checking:
            self._check(trainer)

    def on_validation_batch_start(
        self, trainer: Any, module: Any, *args: Any, **kwargs: Any
    ) -> None:
        # By the validation's end, a callback that swaps in other weights has swapped them out.
        if self.validated is None and not (trainer.sanity_checking or self.ending):
            self.validated = self.state_of(module)

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        if self.validated is None:
            return
        self._count_epochs(trainer)
        # An epoch's last validation waits for the metrics that are logged at the epoch's end.
        if not _ends_epoch(trainer):
            self._report(trainer, epoch_ended=False)

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        if _ends_epoch(trainer):
            self.course.epochs = trainer.current_epoch + 1
        if self.validated is not None:
            self._report(trainer, epoch_ended=True)
        if not trainer.should_stop and trainer.current_epoch + 1 != trainer.max_epochs:
            self._snapshot(trainer)
        self._seed_epoch()

    def on_train_end(self, trainer: Any, module: Any) -> None:
        if not self.course.curve:
            raise InputError(
                "The fit ended before its first validation, so it has no score. Check "
                "train.check_val_every_n_epoch, train.val_check_interval and train.max_steps."
            )
        early = trainer.should_stop and self.course.epochs < trainer.max_epochs
        self.ending = self.ending or ("patience" if early else "finished")

    def _count_epochs(self, trainer: Any) -> None:
        done = (trainer.fit_loop.batch_idx + 1) / trainer.num_training_batches
        self.course.epochs = trainer.current_epoch + done

    def _report(self, trainer: Any, *, epoch_ended: bool) -> None:
        course, request, metric = self.course, self.request, self.objective.metric
        state, self.validated = self.validated or State(), None
        logged = self.tally.take(trainer, epoch_ended=epoch_ended, objective=metric)
        metrics = mean_over_ranks(logged, self.slot)
        require(metric, metrics)
        if not math.isfinite(metrics[metric]):
            raise Diverged
        course.curve.append(metrics)
        step = len(course.curve)
        score = self.objective.cost(metrics[metric])
        if score < course.best_score or request.refit_epochs:
            course.best_step, course.best_score = step, score
            course.best_weights, course.best_rest = state.weights, state.rest
        last = course.epochs >= (request.refit_epochs or trainer.max_epochs)
        last = last or 0 <= trainer.max_steps <= trainer.global_step
        ending = "finished" if last else self._early_ending(trainer, step)
        waiting = not ending and (request.rungs is None or step in request.rungs)
        self.channel.send(Progress(step, {self.key: metrics}, waiting))
        if waiting:
            verdict = self.channel.receive()
            assert isinstance(verdict, Verdict)
            ending = "pruned" if self.key in verdict.prune else None
        if ending:
            self.ending, trainer.should_stop = ending, True
            trainer.fit_loop.min_epochs = trainer.fit_loop.epoch_loop.min_steps = None

    def _early_ending(self, trainer: Any, step: int) -> Ending | None:
        seconds = self.request.seconds
        overdue = seconds is not None and time.monotonic() - self.started > seconds
        late, asked = map(any, zip(*gather((overdue, trainer.should_stop), self.slot), strict=True))
        may_stop = self.course.epochs >= (trainer.min_epochs or 0) and trainer.global_step >= (
            trainer.min_steps or 0
        )
        if may_stop and (asked or step - (self.course.best_step or 0) >= self.patience):
            return "patience"
        return "timeout" if late else None

    def _snapshot(self, trainer: Any) -> None:
        if not gather(time.monotonic() - self.last_snapshot >= self.interval, self.slot)[0]:
            return
        file = Path(trainer.default_root_dir, "snapshot.ckpt")
        self.snapshotting = True
        trainer.save_checkpoint(file, weights_only=False)
        self.snapshotting = False
        if self.slot.rank == 0:
            self.channel.send(Snapshot(self.key, file.read_bytes()))
            file.unlink()
        self.last_snapshot = time.monotonic()

    def on_save_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        if self.snapshotting:
            # The module is built from the study again, and these may not survive pickling.
            checkpoint.pop("hyper_parameters", None)
            checkpoint.pop("datamodule_hyper_parameters", None)
            checkpoint[_KEY] = vars(self.course)

    def on_load_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        self.course = Course(**checkpoint[_KEY])

"""Two real training steps, to learn about a module and to see whether a knob changes anything."""

import math
import warnings
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from regsearch.errors import InputError
from regsearch.knobs import BUILT_IN, ModelKind
from regsearch.modules.assembly import kind_in
from regsearch.modules.layers import Layers, is_norm, is_ours
from regsearch.modules.patching import overrides, wrap
from regsearch.modules.seeds import seed_all
from regsearch.modules.state import weights_of
from regsearch.modules.survey import Survey, flow_of, survey_of
from regsearch.modules.weights import find_weights, has_step_size
from regsearch.spec.build import with_params
from regsearch.spec.study import StudySpec
from regsearch.tracing.flow import Flow
from regsearch.tracing.images import Images
from regsearch.tracing.inputs import Site
from regsearch.training.lightning.ranks import gather
from regsearch.training.lightning.workbench import Workbench

# An average of weights differs from the weights only after the second.
STEPS = 2
_BROADCAST = r"Using a target size .* different to the input size \(torch.Size\(\[\d+, 1\]"


@dataclass(frozen=True)
class Facts:
    """A module as it came, and its fit as it is planned."""

    kind: ModelKind
    survey: Survey
    has_norms: bool
    # Whether dropout layers of its own arrive in eval mode, where Lightning leaves them.
    idle_dropout: bool
    # Layers that start frozen, if the fit has anything that might unfreeze them.
    thawing: frozenset[str]
    validations: int
    # None if the training data has no length.
    updates: int | None
    # The highest learning rate that the schedule reaches.
    rate: float
    optimizers: tuple[str, ...]
    own_decay: tuple[float, ...]
    proximal: bool
    # What the first batch showed; None if the step couldn't be watched.
    flow: Flow | None
    # Before training: a checksum of each weight, and its size.
    weights: dict[str, tuple[int | None, int]]
    # Whether the module set the global seed as it was built.
    seeds_itself: bool


@dataclass(frozen=True)
class Outcome:
    facts: Facts | None
    # A checksum of the losses and the weights, for each rank; None if they weren't finite.
    trace: tuple[int | None, ...]


class _Enough(Exception):
    pass


def _peak_rate(group: Mapping[str, Any]) -> float:
    return max(float(group.get(key) or 0) for key in ("lr", "initial_lr", "max_lr"))


def _validations(trainer: Any) -> int:
    """In a fit that runs to its end. Where that depends on a stream or the clock, the fewest."""
    batches, epochs = trainer.num_training_batches, trainer.max_epochs
    every, interval = trainer.check_val_every_n_epoch, trainer.val_check_batch or math.inf
    limit = trainer.max_steps * trainer.accumulate_grad_batches
    total = min(batches * epochs, limit if limit >= 0 else math.inf)
    if math.inf in (total, interval) or (every and batches == math.inf):
        return max(1, epochs // (every or 1))
    if every is None:
        return max(1, int(total // interval))
    whole, rest = divmod(total, batches)
    last = rest // interval if (whole + 1) % every == 0 else 0
    return max(1, int(whole // every * (batches // interval) + last))


def _thawing(spec: StudySpec, module: Any) -> frozenset[str]:
    hooks = ("configure_callbacks", "on_train_epoch_start", "on_train_epoch_end")
    if not (spec.train.trainer.get("callbacks") or any(overrides(module, h) for h in hooks)):
        return frozenset()
    named = module.named_parameters()
    return frozenset(name.rpartition(".")[0] for name, p in named if not p.requires_grad)


class _Probe:
    def __init__(self, spec: StudySpec, gather_facts: bool, seed: int) -> None:
        self.spec, self.gather_facts, self.seed = spec, gather_facts, seed
        self.undo = ExitStack()
        self.found: dict[str, Any] = {}
        self.losses: list[Tensor] = []
        self.steps = 0
        self.trace: int | None = None

    def on_fit_start(self, trainer: Any, module: Any) -> None:
        self.seeds_itself = torch.initial_seed() != self.seed
        seed_all(self.spec.seed)

    def on_train_start(self, trainer: Any, module: Any) -> None:
        if not trainer.enable_validation:
            raise InputError(
                f"A study scores trials by validation, and {type(module).__name__} has none. It "
                f"needs a validation_step that logs {self.spec.objective.metric}, and a "
                "validation loader."
            )
        if self.gather_facts:
            self._look(trainer, module)
            wrap(self.undo, module, "training_step", partial(self._watch, module))
        # Only now, since schedules have been planned from these.
        trainer.accumulate_grad_batches = trainer.check_val_every_n_epoch = 1
        trainer.fit_loop.min_epochs = trainer.fit_loop.epoch_loop.min_steps = None

    def _look(self, trainer: Any, module: Any) -> None:
        groups = [group for optimizer in trainer.optimizers for group in optimizer.param_groups]
        updates = trainer.estimated_stepping_batches
        self.found = {
            "kind": kind_in(self.spec, module),
            "thawing": _thawing(self.spec, module),
            "validations": _validations(trainer),
            "updates": int(updates) if 0 < updates < math.inf else None,
            "rate": max(map(_peak_rate, groups), default=0),
            "optimizers": tuple(type(optimizer).__name__ for optimizer in trainer.optimizers),
            "own_decay": tuple(sorted({float(g.get("weight_decay") or 0) for g in groups})),
            "proximal": all(map(has_step_size, trainer.optimizers)),
            "seeds_itself": self.seeds_itself,
        }

    def _watch(self, module: Any, step: Any, batch: Any, *args: Any, **kwargs: Any) -> Any:
        if "flow" not in self.found:
            flow = None
            if self.found["kind"] in BUILT_IN:
                site = Site("batch", path=(0,), shape=tuple(batch[0].shape))
                number = "the target" if module.task == "regression" else None
                flow = Flow(inputs=(site,), images=Images(number=number))
            elif not isinstance(batch, Iterator):
                with suppress(InputError):
                    flow = flow_of(
                        module,
                        batch,
                        step=lambda batch: step(batch, *args, **kwargs),
                        optimizers=module.trainer.optimizers,
                    )
            own = module.settings if is_ours(module) else {}
            chosen = {name: list(patterns) or own.get(name) for name, patterns in self.spec.layers}
            layers = Layers(module, **chosen, flow=None if self.found["kind"] in BUILT_IN else flow)
            self.found |= {
                "flow": flow,
                "survey": survey_of(layers),
                "has_norms": any(map(is_norm, layers.chosen.values())),
                "idle_dropout": any(
                    isinstance(layer, nn.Dropout) and layer.p and not layer.training
                    for layer in layers.chosen.values()
                ),
                "weights": {
                    weight.name: (_checksum([weight.tensor]), weight.tensor.numel())
                    for weight in find_weights(layers)
                    if weight.role == "weight"
                    and not is_lazy(weight.tensor)
                    and weight.tensor.any()
                },
            }
        return step(batch, *args, **kwargs)

    def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, batch_idx: int) -> None:
        # A warm-up may start at zero, where nothing that acts on the update would show.
        for optimizer in trainer.optimizers:
            for group in optimizer.param_groups:
                if isinstance(group.get("lr"), int | float):
                    group["lr"] = _peak_rate(group)

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, *_: Any) -> None:
        if isinstance(outputs, Mapping) and isinstance(outputs.get("loss"), Tensor):
            self.losses.append(outputs["loss"].detach().cpu())
        self.steps += 1
        if self.steps == STEPS:
            self.on_train_end(trainer, module)
            raise _Enough

    def on_train_end(self, trainer: Any, module: Any) -> None:
        self.trace = _checksum([*self.losses, *weights_of(module).values()])


def _checksum(values: list[Any]) -> int | None:
    """None if any is NaN."""
    total = 0
    for tensor in (value.detach().cpu() for value in values if isinstance(value, Tensor)):
        if tensor.isnan().any():
            return None
        total = zlib.crc32(
            tensor.to_dense().contiguous().view(-1).view(torch.uint8).numpy().data, total
        )
    return total


@contextmanager
def _strictly(bench: Workbench) -> Iterator[None]:
    """Equal settings must give equal bits, and a loss that broadcasts our targets is a mistake."""
    before = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    switch = bench.slot.device != "cpu" and not before
    if switch:
        torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        with warnings.catch_warnings():
            if bench.rows:
                warnings.filterwarnings("error", _BROADCAST)
            yield
    except UserWarning as warning:
        raise InputError(
            f"The module's loss compares tensors of different shapes: {warning} With data.path, "
            "`y` has shape (rows,); squeeze the output to match."
        ) from warning
    finally:
        if switch:
            torch.use_deterministic_algorithms(False, warn_only=warn_only)


def probe(
    bench: Workbench, params: Mapping[str, Any], *, gather_facts: bool = False, seed: int = 0
) -> Outcome:
    """`seed` is added to the study's for the initial weights."""
    spec = with_params(bench.job.spec, params)
    options: dict[str, Any] = {"num_sanity_val_steps": 0}
    if spec.train.trainer.get("precision") in (16, "16", "16-mixed"):
        # Its first steps are skipped, while the loss scale comes down.
        options["precision"] = "32-true"
    with (
        bench.rig(
            params,
            _Probe,
            [spec, gather_facts, spec.seed + seed],
            weights_seed=spec.seed + seed,
            order_seed=spec.seed,
            **options,
        ) as (rig, seen),
        _strictly(bench),
        suppress(_Enough),
    ):
        rig.trainer.fit(rig.module, datamodule=rig.datamodule)
    if not seen.steps:
        raise InputError("The training loader gave no batches.")
    facts = Facts(**seen.found) if seen.found else None
    return Outcome(facts, tuple(gather(seen.trace, bench.slot)))

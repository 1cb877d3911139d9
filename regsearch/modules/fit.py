"""One module's regularizers, for the length of one fit."""

import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from typing import Any

import torch
from pytorch_lightning import Trainer
from torch import Tensor
from torch.optim import LBFGS, Optimizer

from regsearch.errors import InputError
from regsearch.knobs import BUILT_IN, active_regularizers
from regsearch.modules.dropout import attach_dropout, own_rates, set_rates
from regsearch.modules.inputs import INPUT_KNOBS, TrainingInputs
from regsearch.modules.layers import Layers, is_ours, kind_of
from regsearch.modules.norms import guard_lone_rows, made_norms, misplaced_norms, set_norms
from regsearch.modules.patching import assign, overrides, wrap
from regsearch.modules.scoring import Scoring
from regsearch.modules.stepping import STEP_HOOKS, Stepper
from regsearch.modules.survey import check_reach, flow_of
from regsearch.modules.weights import Gates, ParameterWeight, find_weights, has_step_size
from regsearch.regularizers.chain import REGULARIZERS, Chain
from regsearch.regularizers.l0 import new_gate
from regsearch.regularizers.l1 import L1, SubgradientL1
from regsearch.tracing.flow import NoLoss, watch_real_step

_SHARDED = ("FSDP", "DeepSpeed", "ModelParallel")


def restructure(layers: Layers, knobs: Mapping[str, Any]) -> None:
    """The changes that outlast a fit."""
    if knobs.get("norm") is not None and kind_of(layers.module) not in BUILT_IN:
        set_norms(layers, knobs)
        if is_ours(layers.module):
            layers.module.has_its_norms = True
    if knobs.get("dropout") is not None:
        set_rates(layers, knobs["dropout"])


def _network_weights(weights: list[ParameterWeight]) -> list[ParameterWeight]:
    return [w for w in weights if w.role == "weight" and w.name.startswith("network.")]


def add_gates(undo: ExitStack, layers: Layers) -> None:
    """Before the optimizer and DDP collect the module's parameters."""
    gates = {
        weight.name: new_gate(weight.tensor).requires_grad_(weight.tensor.requires_grad)
        for weight in _network_weights(find_weights(layers))
    }
    layers.module.add_module("l0_gates", Gates(gates))
    undo.callback(delattr, layers.module, "l0_gates")


class _ById(dict[int, ParameterWeight | None]):
    """A parameter that we haven't met may belong to a layer that was added during the fit."""

    def __init__(self, search: Callable[[], None]) -> None:
        self.search = search

    def __missing__(self, key: int) -> ParameterWeight | None:
        self.search()
        return self.setdefault(key, None)


class Fit:
    """Made once the module is on its device and has its optimizers."""

    def __init__(
        self,
        undo: ExitStack,
        trainer: Trainer,
        layers: Layers,
        knobs: Mapping[str, Any],
        seed: int | None,
    ) -> None:
        self.undo, self.trainer, self.layers, self.knobs = undo, trainer, layers, knobs
        self.proximal = all(has_step_size(optimizer) for optimizer in trainer.optimizers)
        self.chain = chain = Chain(
            [knobs],
            # Each rank draws its own noise; rank 0 draws what a stack would.
            seed=None if seed is None else seed + (trainer.global_rank << 32),
            device=trainer.strategy.root_device,
            regularizers=[
                SubgradientL1 if kind is L1 and not self.proximal else kind for kind in REGULARIZERS
            ],
        )
        self.steps = knobs.get("weight_decay") is not None or any(map(chain.uses, STEP_HOOKS))
        self.steppers: dict[Optimizer, Stepper] = {}
        self.weights: list[ParameterWeight] = []
        self.by_id = _ById(self._find_weights)
        self._find_weights()
        self.perturbed = _network_weights(self.weights) if chain.uses("perturb") else []
        self._check_trainer()
        self.scoring = Scoring(undo, layers.module, chain, self.weights)
        for handle in guard_lone_rows(layers.module):
            undo.enter_context(handle)
        self.inputs: TrainingInputs | None = None
        self.placed = False
        if is_ours(layers.module):
            assign(undo, layers.module, "_fit", self)
        if kind_of(layers.module) in BUILT_IN:
            self._place()
        elif active_regularizers(knobs):
            # What a callback returns is dropped, and a tuple can't be edited.
            wrap(undo, layers.module, "training_step", self._around_step)
        self.follow_optimizers()

    def _around_step(self, step: Callable[..., Any], batch: Any, *args: Any, **kwargs: Any) -> Any:
        if not self.placed:
            return self._first_step(lambda batch: step(batch, *args, **kwargs), batch)
        if self.inputs:
            return self.inputs.run(lambda batch: step(batch, *args, **kwargs), batch)
        return step(batch, *args, **kwargs)

    def _first_step(self, step: Callable[[Any], Any], batch: Any) -> Any:
        layers, optimizers = self.layers, self.trainer.optimizers
        within_step = any(map(self.chain.uses, ("augment", "perturb"))) or any(
            self.knobs.get(knob) is not None for knob in ("dropout", "label_smoothing")
        )
        if layers.module.automatic_optimization and not within_step:
            # These knobs act after the step, so it needn't be run twice.
            result, layers.flow = watch_real_step(layers.module, batch, step, optimizers)
            if result is not None:
                self._spare()
                self._place()
            return result
        try:
            if isinstance(batch, Iterator):
                raise InputError("A step that reads `dataloader_iter` can't be watched.")
            layers.flow = flow_of(layers.module, batch, step=step, optimizers=optimizers)
        except NoLoss:
            return step(batch)
        except InputError as error:
            # Other knobs can go by the layers alone, and a fault of the step is best seen as it is.
            needy = [
                *INPUT_KNOBS * (not is_ours(layers.module)),
                *["dropout"] * (not own_rates(layers)),
            ]
            if knob := next(filter(self.chain.__contains__, needy), None):
                raise InputError(f"{knob} must see where the inputs go. {error}") from error
        self._spare()
        self._place()
        return self._around_step(step, batch)

    def _spare(self) -> None:
        layers = self.layers
        layers.refresh()
        # In place, as the steppers and the scoring share these.
        for weight in [weight for weight in self.weights if not layers.picks(weight.keys)]:
            self.weights.remove(weight)
            self.by_id[id(weight.tensor)] = None
        for stepper in self.steppers.values():
            stepper.statistics = [w for w in stepper.statistics if layers.picks(w.keys)]
        self.perturbed = [weight for weight in self.perturbed if layers.picks(weight.keys)]

    def _find_weights(self) -> None:
        self.layers.refresh()
        gates = getattr(self.layers.module, "l0_gates", None)
        for weight in find_weights(self.layers):
            if self.by_id.get(id(weight.tensor)) is None:
                if gates is not None and (gate := gates.of(weight.name)) is not None:
                    name = f"{weight.name} gate"
                    weight.gate = ParameterWeight([name], weight.role, gate, weight.layer)
                self.by_id[id(weight.tensor)] = weight
                self.weights.append(weight)
        for parameter in self.layers.module.parameters():
            self.by_id.setdefault(id(parameter), None)

    def _check_trainer(self) -> None:
        optimizers, strategy = self.trainer.optimizers, type(self.trainer.strategy).__name__
        if self.steps and any(name in strategy for name in _SHARDED):
            raise InputError(f"Knobs that act on weights need them whole; {strategy} shards them.")
        moves = [k for k in ("l0", "l1", "l2", "weight_decay", "max_norm") if k in self.chain]
        if moves and any(isinstance(optimizer, LBFGS) for optimizer in optimizers):
            raise InputError(
                f"{', '.join(moves)} can't be right under LBFGS, which compares losses and "
                "gradients within a step. Add a penalty to the loss, or use another optimizer."
            )
        held = {id(p) for o in optimizers for group in o.param_groups for p in group["params"]}
        if any(
            id(weight.tensor) in held and id(weight.gate.tensor) not in held
            for weight in self.weights
            if weight.gate is not None
        ):
            raise InputError("l0 trains gates: give the optimizer all of `self.parameters()`.")

    def _place(self) -> None:
        layers, module = self.layers, self.layers.module
        check_reach(layers, self.knobs)
        if misplaced := misplaced_norms(layers):
            raise InputError(
                f"norm was applied with no batch to watch, and {misplaced[0]} turns out to change "
                "an output or the target. Call `regularize.apply(module, batch)` on a new module."
            )
        restructure(layers, {"dropout": self.knobs.get("dropout")})
        if "dropout" in self.chain:
            attach_dropout(self.undo, layers, self.chain)
        # A new batch norm that stayed in eval mode would never normalize anything.
        for norm in made_norms(layers):
            if not norm.training and any(p.requires_grad for p in norm.parameters()):
                self.undo.callback(norm.eval)
                norm.train()
        if not is_ours(module):
            self.inputs = TrainingInputs(layers, self.chain, self.knobs.get("label_smoothing"))
        if "dropout" in self.chain or self.inputs:
            # A compiled graph doesn't notice hooks that come or go.
            torch.compiler.reset()
            self.undo.callback(torch.compiler.reset)
        self.placed = True

    def follow_optimizers(self) -> None:
        """Also those that a callback puts in during the fit."""
        for place, optimizer in enumerate(self.trainer.optimizers if self.steps else ()):
            if optimizer not in self.steppers:
                statistics = [weight for weight in self.weights if weight.role == "statistic"]
                self.steppers[optimizer] = Stepper(
                    self.undo,
                    optimizer,
                    self.chain,
                    weights=self.by_id,
                    statistics=statistics if place == 0 and self.scoring.differs else [],
                    replaces_decay=self.knobs.get("weight_decay") is not None,
                    follows_clipping="l1" in self.chain and self.proximal and self._may_clip(),
                )

    def _may_clip(self) -> bool:
        if self.trainer.gradient_clip_val:
            return self.trainer.gradient_clip_algorithm != "value"
        hooks = ("configure_gradient_clipping", "on_before_optimizer_step")
        return any(overrides(self.layers.module, hook) for hook in hooks)

    def penalize(self, optimizer: Optimizer, share: float) -> None:
        if optimizer not in self.steppers:
            return
        # A fused optimizer unscales fp16 gradients itself, later.
        fused = getattr(optimizer, "_step_supports_amp_scaling", False)
        scaler = fused and getattr(self.trainer.precision_plugin, "scaler", None)
        self.steppers[optimizer].penalize(share, scaler.get_scale() if scaler else 1.0)

    def perturbed_weights(self) -> dict[str, Tensor]:
        """Stand-ins for the network's weights in one training pass, by their names within it."""
        found = {}
        for weight in self.perturbed:
            tensor, gate = weight.tensor, None
            if weight.gate is not None:
                gate = weight.gate.tensor.requires_grad_(tensor.requires_grad).flatten(1)[None]
            if tensor.requires_grad:
                value = self.chain.perturb(tensor.flatten(1)[None], gate)
                found[weight.name.removeprefix("network.")] = value.view(tensor.shape)
        return found

    def state_dict(self) -> dict[str, Any]:
        links = self.chain.links
        return {
            "trained": self.scoring.trained(),
            "links": {link.knob: dict(link.state) for link in links},
            "device": self.trainer.strategy.root_device.type,
            "streams": {link.knob: link.generator.get_state() for link in links if link.generator},
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.scoring.load_trained(state["trained"])
        for link in self.chain.links:
            saved = {k: t.to(link.device) for k, t in state["links"].get(link.knob, {}).items()}
            # A fit may go on with another strength, and then starts that regularizer afresh.
            if saved and saved["strength"].equal(link.state["strength"]):
                link.state = saved
            stream = state["streams"].get(link.knob)
            if stream is None or link.generator is None:
                continue
            if self.trainer.is_global_zero and state["device"] == link.device.type:
                link.generator.set_state(stream.cpu())
            else:
                # Only rank 0's stream was saved. The others must neither copy it nor start over.
                moved = link.generator.initial_seed() + zlib.crc32(stream.cpu().numpy().tobytes())
                link.generator.manual_seed(moved)

"""Running a chain's hooks around the steps of an ordinary optimizer."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils import get_total_norm
from torch.optim import Optimizer

from regsearch.modules.patching import wrap
from regsearch.modules.weights import ParameterWeight, Step
from regsearch.regularizers.base import Weight
from regsearch.regularizers.chain import Chain

STEP_HOOKS = ("penalize", "before_step", "after_step")


def _run(hook: Callable[[Sequence[Weight]], None], weights: Sequence[ParameterWeight]) -> None:
    for weight in weights:
        weight.read()
    hook(weights)
    for weight in weights:
        weight.write()


class Stepper:
    """Lightning has no hook between clipping and the update, so this wraps `optimizer.step`."""

    def __init__(
        self,
        undo: ExitStack,
        optimizer: Optimizer,
        chain: Chain,
        *,
        weights: Mapping[int, ParameterWeight | None],
        statistics: Sequence[ParameterWeight],
        replaces_decay: bool,
        follows_clipping: bool,
    ) -> None:
        """`weights` is by each parameter's id, and holds None for one that is spared."""
        self.optimizer, self.chain = optimizer, chain
        self.weights, self.statistics = weights, list(statistics)
        self.replaces_decay, self.follows_clipping = replaces_decay, follows_clipping
        self.hooks = {hook for hook in STEP_HOOKS if chain.uses(hook)}
        self.step = Step(optimizer)
        self.moving: list[ParameterWeight] | None = None
        self.unclipped: Tensor | None = None
        self.started = False
        self.own_decay: list[tuple[dict[str, Any], dict[str, Any]]] = []
        self.added_groups = 0
        if replaces_decay or self.hooks != {"penalize"}:
            wrap(undo, optimizer, "step", self._around_step)

    def _gather(self) -> list[ParameterWeight]:
        """Looked up afresh for each step, since groups get added and weights get unfrozen."""
        moving, any_gradient = [], False
        for group in self.optimizer.param_groups:
            for parameter in group["params"]:
                any_gradient = any_gradient or parameter.grad is not None
                if parameter.requires_grad and (weight := self.weights[id(parameter)]):
                    weight.step, weight.group = self.step, group
                    moving.append(weight)
        return moving if any_gradient else []

    def _gradients(self) -> list[Tensor]:
        groups = self.optimizer.param_groups
        return [p.grad for group in groups for p in group["params"] if p.grad is not None]

    def penalize(self, share: float, loss_scale: float) -> None:
        """`share` of a full accumulation is in the gradients, which are times `loss_scale`."""
        self.moving = self._gather()
        self.step.shrink = share
        if not self.moving:
            return
        if "penalize" in self.hooks:
            # A penalty written into the loss would have been scaled along with it.
            factor = share * loss_scale
            if factor != 1:
                torch._foreach_div_(self._gradients(), factor)
            _run(self.chain.penalize, self.moving)
            if factor != 1:
                torch._foreach_mul_(self._gradients(), factor)
        if self.follows_clipping:
            self.unclipped = get_total_norm(self._gradients())

    def _around_step(
        self, step: Callable[..., Any], closure: Callable[[], Any] | None = None, **options: Any
    ) -> Any:
        def closure_then_start() -> Any:
            assert closure is not None
            loss = closure()
            self._start()
            return loss

        try:
            if closure is None:
                self._start()
                result = step(**options)
            else:
                result = step(closure=closure_then_start, **options)
            if self.moving and "after_step" in self.hooks:
                _run(self.chain.after_step, self.moving + self.statistics)
            return result
        finally:
            self.moving, self.unclipped, self.started = None, None, False
            self._give_decay_back()

    def _start(self) -> None:
        """The gradients are final, and the update comes next."""
        if self.started:
            return
        self.started = True
        # Under fp16 a fused optimizer is called even for a step that overflowed, and skips it.
        if getattr(self.optimizer, "found_inf", False):
            self.moving = []
        elif self.moving is None:
            self.moving = self._gather()
        if not self.moving:
            return
        if self.unclipped is not None:
            clipped = get_total_norm(self._gradients()) / self.unclipped
            self.step.shrink = self.step.shrink * clipped.nan_to_num(1)
        if not (self.replaces_decay or "before_step" in self.hooks):
            return
        has_decay = any(group.get("weight_decay") for group in self.optimizer.param_groups)
        if "before_step" in self.hooks:
            # Beside groups that decay, one that doesn't was meant not to.
            decaying = [w for w in self.moving if not has_decay or w.group.get("weight_decay")]
            _run(self.chain.before_step, decaying)
        if self.replaces_decay and has_decay:
            self._take_decay_away()

    def _take_decay_away(self) -> None:
        """For this update only, so that schedulers and checkpoints see the model's own setting."""
        groups = self.optimizer.param_groups
        for group in [group for group in groups if group.get("weight_decay")]:
            parameters = group["params"]
            own = {"params": parameters, "weight_decay": group["weight_decay"]}
            self.own_decay.append((group, own))
            if spared := [p for p in parameters if self.weights[id(p)] is None]:
                # Spared layers stay as they came, and only the optimizer knows how it decays.
                groups.append(group | {"params": spared})
                self.added_groups += 1
                group["params"] = [p for p in parameters if self.weights[id(p)] is not None]
            group["weight_decay"] = 0.0

    def _give_decay_back(self) -> None:
        while self.own_decay:
            group, own = self.own_decay.pop()
            group.update(own)
        while self.added_groups:
            self.optimizer.param_groups.pop()
            self.added_groups -= 1

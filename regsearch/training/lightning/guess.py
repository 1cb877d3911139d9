"""A user's module against a constant guess, in the loss that its validation step computes."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from regsearch.tracing.graph import Graph

# Beyond this many, neighbouring rows are averaged, which keeps a bootstrap quick.
MOST_ROWS = 4000
# A logged mean weights its batches in its own way, so it is near ours and no more.
NEAR = 0.03
_CLASSES = (functional.cross_entropy, functional.nll_loss)
_FLAGS = (functional.binary_cross_entropy, functional.binary_cross_entropy_with_logits)
_MEDIAN = (functional.l1_loss, functional.smooth_l1_loss, functional.huber_loss)
_DISTANCES = (*_MEDIAN, functional.mse_loss)


@dataclass(frozen=True)
class Losses:
    """Each row's loss under the model and under the best constant for these very targets, which
    favours the guess a little."""

    model: Tensor
    guess: Tensor

    @property
    def ratio(self) -> float:
        return float(self.model.mean() / self.guess.mean())

    def pooled(self) -> np.ndarray:
        """(2, rows): the model's losses, and the guess's."""
        size = -(-len(self.model) // MOST_ROWS)
        both = torch.stack([self.model, self.guess])
        return functional.avg_pool1d(both, size, ceil_mode=True).numpy()


class _Term:
    """One call of a loss function in the step, over all the batches."""

    def __init__(self, loss: Callable[..., Tensor], options: Mapping[str, Any]) -> None:
        self.loss, self.ignored = loss, options.get("ignore_index", -100)
        # Of classes, or of a flag's positive side.
        weight = options.get("weight" if loss in _CLASSES else "pos_weight")
        self.weight = None if weight is None else weight.detach().double().cpu()
        self.settings = {name: options[name] for name in ("beta", "delta") if name in options}
        self.losses: list[Tensor] = []
        self.targets: list[Tensor] = []
        self.results: list[tuple[float, int]] = []

    def _rows(self, output: Tensor, y: Tensor, loss: Callable[..., Tensor]) -> Tensor:
        if loss in _CLASSES:
            losses = loss(output, y, self.weight, ignore_index=self.ignored, reduction="none")
            return losses if y.is_floating_point() else losses[y != self.ignored]
        weighted = {} if self.weight is None else {"pos_weight": self.weight}
        losses = loss(output, y, reduction="none", **self.settings, **weighted)
        return losses.mean(1) if y.dim() == 2 else losses.flatten()

    def add(self, output: Tensor, y: Tensor, result: Tensor) -> None:
        output, y = output.detach().double().cpu(), y.detach().cpu()
        numbered = self.loss in _CLASSES and not y.is_floating_point()
        if not y.dim() or not (numbered or (output.shape == y.shape and y.dim() == 2)):
            if self.loss in _CLASSES or output.shape != y.shape or not y.dim():
                return
            output, y = output.reshape(-1, 1), y.reshape(-1, 1)
        self.losses.append(self._rows(output, y if numbered else y.double(), self.loss))
        self.targets.append(y[y != self.ignored] if numbered else y.double())
        self.results.append((float(result.detach().double().mean()), len(y)))

    @property
    def value(self) -> float:
        """As the module would log it."""
        values, rows = zip(*self.results, strict=True)
        return float(np.average(values, weights=rows))

    def against_guess(self) -> Losses | None:
        if len({y.shape[1:] for y in self.targets}) != 1:
            return None
        y, losses = torch.cat(self.targets), torch.cat(self.losses)
        if not len(y) or (y == y[0]).all():
            return None
        weight = torch.ones(()) if self.weight is None else self.weight
        if self.loss in _CLASSES:
            counts = y.sum(0) if y.dim() == 2 else torch.bincount(y, minlength=weight.numel())
            shares = (counts * weight).double() / (counts * weight).sum()
            guess = shares.clamp(min=1e-30).log().expand(len(y), -1)
            # PyTorch divides by the weights of the rows' classes.
            scale = 1 if y.dim() == 2 else (counts * weight).sum() / len(y)
            return Losses(losses / scale, self._rows(guess, y, _CLASSES[0]) / scale)
        if self.loss in _FLAGS:
            odds = (weight * y.mean(0)).clamp(min=1e-30) / (1 - y.mean(0)).clamp(min=1e-30)
            return Losses(losses, self._rows(odds.log().expand_as(y), y, _FLAGS[1]))
        guess = y.median(0).values if self.loss in _MEDIAN else y.mean(0)
        return Losses(losses, self._rows(guess.expand_as(y), y, self.loss))


class LossCapture(TorchFunctionMode):
    """Keeps what each call of one of PyTorch's usual losses is given."""

    def __init__(self) -> None:
        super().__init__()
        # By the function, and how often the step had called it before.
        self.terms: dict[tuple[Any, int], _Term] = {}
        self.swapped: set[tuple[Any, int]] = set()
        self.calls: dict[Any, int] = defaultdict(int)
        self.graph: Graph | None = None
        self.steps = 0

    def run(self, module: nn.Module, batch: Any, step: Callable[[], Any]) -> Any:
        self.calls.clear()
        self.steps += 1
        # A distance takes its two sides in either order. The first step shows which is the output.
        self.graph = Graph(module, batch, ()) if self.steps == 1 else None
        with (
            self.graph.recording() if self.graph else torch.compiler.set_stance("force_eager"),
            self,
        ):
            return step()

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs := kwargs or {}))
        if func in (*_CLASSES, *_FLAGS, *_DISTANCES) and len(args) > 1:
            key, sides = (func, self.calls[func]), args[:2]
            self.calls[func] += 1
            if self.graph and func in _DISTANCES:
                first, second = (self.graph.value(side).node.hidden for side in sides)
                self.swapped |= {key} if second and not first else set()
            term = self.terms.setdefault(key, _Term(func, kwargs))
            output, y = sides[:: -1 if key in self.swapped else 1]
            term.add(output, y, result)
        return result

    def losses(self, logged: Mapping[str, float], objective: str) -> Losses | None:
        """None unless the terms, or one of them, are what the module logs as its loss."""
        terms = [term for term in self.terms.values() if term.results]
        own = "loss" in objective.lower() and objective in logged
        values = [logged[objective]] if own else list(logged.values())
        for chosen in [terms, *([term] for term in terms if own)]:
            if chosen and np.isclose(sum(term.value for term in chosen), values, NEAR).any():
                parts = [found for term in chosen if (found := term.against_guess())]
                if len(parts) == len(chosen) and len({len(part.model) for part in parts}) == 1:
                    model, guess = (
                        torch.stack([p.model for p in parts]),
                        torch.stack([p.guess for p in parts]),
                    )
                    return Losses(model.sum(0), guess.sum(0))
        return None


def losses_of(predictions: np.ndarray, y: np.ndarray, task: str) -> Losses | None:
    """The plain loss of (rows, outputs) probabilities or values."""
    output, target = torch.tensor(predictions), torch.tensor(y)
    if task == "regression":
        term, target = _Term(functional.mse_loss, {}), target[:, None]
    else:
        term, output = _Term(functional.cross_entropy, {}), output.clamp(min=1e-30).log()
    term.add(output, target, torch.zeros(()))
    return term.against_guess()

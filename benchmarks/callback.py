"""A training step under `Regularize`, against the same regularizers written into the module.

    python -m benchmarks.callback

Both run in a Lightning Trainer on one thread. The two take turns, and each figure is the median
CPU time of a step, so other work on the machine matters little.
"""

import argparse
import logging
import math
import statistics
import time
import warnings
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor, nn
from torch.nn import functional

from regsearch import Regularize

TARGET = 1.10
EACH = {
    "l1": 1e-5,
    "l2": 1e-4,
    "weight_decay": 0.01,
    "max_norm": 1.0,
    "dropout": 0.2,
    "input_noise": 0.1,
    "weight_averaging": 0.99,
}
SETTINGS = {name: {name: value} for name, value in EACH.items()} | {"all": EACH}

# Builds the layer that follows each hidden activation.
Drop = Callable[[], list[nn.Module]]


def mlp(width: int, drop: Drop) -> nn.Module:
    hidden = [[nn.Linear(size, width), nn.ReLU(), *drop()] for size in (64, width)]
    return nn.Sequential(*hidden[0], *hidden[1], nn.Linear(width, 10))


def cnn(drop: Drop) -> nn.Module:
    return nn.Sequential(
        *(nn.Unflatten(1, (1, 8, 8)), nn.Conv2d(1, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), *drop()),
        *(nn.Conv2d(16, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.Flatten(), *drop()),
        nn.Linear(32 * 16, 10),
    )


MODELS: dict[str, Callable[[Drop], nn.Module]] = {
    "MLP 2×64": lambda drop: mlp(64, drop),
    "MLP 2×512": lambda drop: mlp(512, drop),
    "CNN": cnn,
}


class Plain(pl.LightningModule):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def training_step(self, batch: tuple[Tensor, Tensor], batch_idx: int) -> Tensor:
        return functional.cross_entropy(self.network(batch[0]), batch[1])

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), weight_decay=0)


class Direct(Plain):
    """As someone who cares about speed would write it: no penalty goes through autograd."""

    def __init__(self, network: nn.Module, knobs: dict[str, float]) -> None:
        super().__init__(network)
        self.knobs = knobs
        self.weights = [p for p in network.parameters() if p.dim() > 1]
        self.tensors = [t for t in network.state_dict().values() if t.is_floating_point()]
        self.averages = [tensor.clone() for tensor in self.tensors]

    def training_step(self, batch: tuple[Tensor, Tensor], batch_idx: int) -> Tensor:
        x, y = batch
        if noise := self.knobs.get("input_noise"):
            x = x + noise * torch.randn_like(x)
        return super().training_step((x, y), batch_idx)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        if "weight_decay" not in self.knobs:
            self.adam = super().configure_optimizers()
        else:
            rest = {"params": [p for p in self.parameters() if p.dim() == 1], "weight_decay": 0}
            groups = [{"params": self.weights}, rest]
            self.adam = torch.optim.AdamW(groups, weight_decay=self.knobs["weight_decay"])
        return self.adam

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        for weight in self.weights if "l2" in self.knobs else ():
            weight.grad.add_(weight.data, alpha=2 * self.knobs["l2"])

    def on_train_batch_end(self, *args: Any) -> None:
        for weight in self.weights if "l1" in self.knobs else ():
            state = self.adam.state[weight]
            correction = math.sqrt(1 - 0.999 ** float(state["step"]))
            spread = state["exp_avg_sq"].sqrt().add_(1e-8 * correction)
            threshold = torch.div(self.knobs["l1"] * 1e-3 * correction, spread)
            weight.data.sub_(weight.data.clamp(-threshold, threshold))
        for weight in self.weights if "max_norm" in self.knobs else ():
            weight.data.renorm_(2, 0, self.knobs["max_norm"])
        if decay := self.knobs.get("weight_averaging"):
            torch._foreach_lerp_(self.averages, self.tensors, 1 - decay)


class Batches:
    """Notes the time at which each batch is asked for."""

    def __init__(self, steps: int) -> None:
        self.batches = [(torch.randn(64, 64), torch.randint(10, (64,))) for _ in range(steps)]
        self.times: list[float] = []

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Any:
        for batch in self.batches:
            self.times.append(time.process_time())
            yield batch


def step_time(module: pl.LightningModule, callbacks: list[pl.Callback], steps: int) -> float:
    trainer = pl.Trainer(
        accelerator="cpu",
        max_epochs=1,
        callbacks=callbacks,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(module, batches := Batches(steps))
    return statistics.median(after - before for before, after in pairwise(batches.times))


def compare(
    build: Callable[[Drop], nn.Module], knobs: dict[str, float], *, steps: int, rounds: int
) -> tuple[float, float]:
    """The direct step's seconds, and the callback's as a multiple of that."""

    def drop() -> list[nn.Module]:
        return [nn.Dropout(knobs["dropout"])] if "dropout" in knobs else []

    times, ratios = [], []
    for _ in range(rounds):
        times.append(step_time(Direct(build(drop), knobs), [], steps))
        ratios.append(step_time(Plain(build(list)), [Regularize(**knobs)], steps) / times[-1])
    return statistics.median(times), statistics.median(ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=61)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    logging.disable(logging.INFO)
    warnings.simplefilter("ignore")

    print("| Knobs |", " | ".join(options.models), "|\n" + "|---" * (len(options.models) + 1) + "|")
    worst = 0.0
    for name, knobs in SETTINGS.items():
        cells = []
        for model in options.models:
            direct, ratio = compare(
                MODELS[model], knobs, steps=options.steps, rounds=options.rounds
            )
            cells.append(f"{ratio - 1:+.0%} on {1000 * direct:.2f} ms")
            worst = max(worst, ratio)
        print(f"| {name} |", " | ".join(cells), "|", flush=True)
    print(f"\nAt worst {worst - 1:+.0%}; the target is {TARGET - 1:+.0%}.")


if __name__ == "__main__":
    main()

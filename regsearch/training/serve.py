"""A worker's life: take a request, run it, report."""

import gc
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

import torch

from regsearch.errors import InputError
from regsearch.training.messages import (
    Channel,
    Describe,
    Failed,
    Idle,
    Job,
    Ready,
    Request,
    Rescore,
    Score,
    Slot,
    Train,
    Verdict,
)

if TYPE_CHECKING:
    from regsearch.training.lightning.runner import LightningRunner
    from regsearch.training.stacked import StackRunner


class Worker:
    def __init__(self, channel: Channel, job: Job, slot: Slot) -> None:
        self.channel, self.job, self.slot = channel, job, slot

    @cached_property
    def runner(self) -> "StackRunner | LightningRunner":
        # Stacks need no Lightning, whose import takes longer than many studies' first wave.
        if self.job.spec.stacks and self.slot.world_size == 1:
            from regsearch.training.stacked import StackRunner

            return StackRunner(self.channel, self.job, self.slot)
        from regsearch.training.lightning.runner import LightningRunner

        return LightningRunner(self.channel, self.job, self.slot)

    def handle(self, request: Request) -> None:
        with self._reporting_failure():
            match request:
                case Train():
                    self.runner.train(request)
                case Score():
                    self.channel.send(self.runner.score(request))
                case Rescore():
                    self.channel.send(self.runner.rescore(request))
                case Describe():
                    # The owner describes our own MLP itself, so a stack is never asked.
                    self.channel.send(self.runner.describe())  # type: ignore[union-attr]
        self.channel.send(Idle())

    @contextmanager
    def _reporting_failure(self) -> Iterator[None]:
        try:
            yield
            return
        except InputError as error:
            failure = Failed("input", str(error), traceback.format_exc())
        except Exception as error:
            message = f"{type(error).__name__}: {error}"
            # PyTorch's CPU allocator raises a plain RuntimeError.
            memory = isinstance(error, MemoryError | torch.OutOfMemoryError) or (
                "can't allocate memory" in message
            )
            failure = Failed("memory" if memory else "error", message, traceback.format_exc())
        gc.collect()
        torch.cuda.empty_cache()
        self.channel.send(failure)


def serve(channel: Channel, job: Job, slot: Slot) -> None:
    """Answer requests until the process is ended."""
    torch.set_num_threads(slot.threads)
    # Strong decay drives weights into the denormal range, where arithmetic is far slower.
    torch.set_flush_denormal(True)
    if slot.device == "cpu":
        channel.send(Ready("cpu"))
    else:
        card = torch.cuda.get_device_properties(slot.device)
        channel.send(Ready(card.name, card.total_memory // slot.sharers))
    worker = Worker(channel, job, slot)
    while True:
        request = channel.receive()
        if not isinstance(request, Verdict):
            worker.handle(request)

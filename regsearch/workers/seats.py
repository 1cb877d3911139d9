"""Dividing a machine among workers. Nothing here looks at real hardware."""

from dataclasses import dataclass

from regsearch.errors import InputError
from regsearch.spec.runner import RunnerSpec
from regsearch.training.messages import Slot
from regsearch.workers.machine import Gpu, Machine


@dataclass(frozen=True)
class Seat:
    """One worker's place, which its replacements inherit."""

    gpus: tuple[Gpu, ...]
    # One for each rank.
    slots: tuple[Slot, ...]


def chosen_gpus(runner: RunnerSpec, machine: Machine) -> tuple[Gpu, ...]:
    """The GPUs that the runner asks for. Its numbers count visible GPUs, as torch's do."""
    if runner.devices == "cpu":
        return ()
    if runner.devices == "auto":
        return machine.gpus
    count = len(machine.gpus)
    for number in runner.devices:
        if not 0 <= number < count:
            seen = (
                f"the visible GPUs are {', '.join(map(str, range(count)))}"
                if count
                else "no GPU is visible to a CUDA build of PyTorch"
            )
            raise InputError(
                f"devices asks for GPU {number}, but {seen}. "
                "Check nvidia-smi and CUDA_VISIBLE_DEVICES, or set devices to auto or cpu."
            )
    if len(set(runner.devices)) < len(runner.devices):
        raise InputError(
            f"devices must name each GPU once, got {list(runner.devices)}. "
            "To share a GPU, set workers_per_device."
        )
    if len(runner.devices) % runner.devices_per_trial:
        raise InputError(
            f"The number of devices must be a multiple of devices_per_trial "
            f"({runner.devices_per_trial}), got {len(runner.devices)}."
        )
    return tuple(machine.gpus[number] for number in runner.devices)


def assign_seats(runner: RunnerSpec, machine: Machine, most: int | None = None) -> list[Seat]:
    ranks = runner.devices_per_trial
    gpus = chosen_gpus(runner, machine)
    if 0 < len(gpus) < ranks:
        raise InputError(f"devices_per_trial is {ranks}, but only {len(gpus)} GPU(s) are visible.")
    teams = [gpus[first : first + ranks] for first in range(0, len(gpus) - ranks + 1, ranks)]
    count = runner.workers or len(teams) * runner.workers_per_device or machine.cores // ranks
    count = max(1, count if most is None else min(count, most))
    places = [teams[number % len(teams)] if teams else () for number in range(count)]
    share, spare = divmod(machine.cores // ranks, count)
    return [
        Seat(
            place,
            tuple(
                Slot(
                    device=f"cuda:{rank}" if place else "cpu",
                    threads=max(1, share + (number < spare)),
                    sharers=places.count(place) if place else count * ranks,
                    rank=rank,
                    world_size=ranks,
                )
                for rank in range(ranks)
            ),
        )
        for number, place in enumerate(places)
    ]

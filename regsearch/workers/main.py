"""What a worker process runs: `python -m regsearch.workers.main FD`."""

import gc
import os
import pickle
import signal
import socket
import sys
import traceback
from dataclasses import replace
from pkgutil import resolve_name
from threading import Lock
from typing import Any, NoReturn

from regsearch.training.messages import Failed, Idle, Job, Ready
from regsearch.workers.wire import (
    Assignment,
    BadGpu,
    BadJob,
    Setup,
    pack,
    read_frame,
    write_frame,
)


class SocketChannel:
    def __init__(self, line: socket.socket) -> None:
        self.rank = 0
        self._line = line
        self._sending = Lock()

    def send(self, event: object) -> None:
        if self.rank and not isinstance(event, Ready | Idle | Failed | BadJob | BadGpu):
            return
        payload = pack(event)
        try:
            with self._sending:
                write_frame(self._line, payload)
        except OSError:
            _vanish()

    def receive(self) -> Any:
        try:
            payload = read_frame(self._line)
        except (EOFError, OSError):
            _vanish()
        return pickle.loads(payload)


def _vanish() -> NoReturn:
    """The owner is gone. An exception could be caught, and would leave children behind."""
    os.killpg(os.getpid(), signal.SIGKILL)
    raise SystemExit(1)


def _gpu_fault(device: str) -> str | None:
    """Why this torch can never use the card. A passing fault, such as full memory, raises."""
    import torch

    if not torch.cuda.is_available():
        return f"PyTorch {torch.__version__} finds no usable CUDA driver"
    torch.cuda.set_device(device)
    try:
        torch.ones(1, device=device).item()
    except RuntimeError as error:
        if "no kernel image" not in str(error):
            raise
        return f"PyTorch {torch.__version__} was not built for {torch.cuda.get_device_name(device)}"
    return None


def _join_group(setup: Setup) -> None:
    import torch.distributed

    # Left to Lightning, the ranks would meet at a TCP store that listens on every interface.
    slot = setup.slot
    torch.distributed.init_process_group(
        "gloo" if slot.device == "cpu" else "nccl",
        store=torch.distributed.FileStore(str(setup.rendezvous), slot.world_size),
        rank=slot.rank,
        world_size=slot.world_size,
    )


def _load(assignment: Assignment) -> Job:
    sys.path[:] = dict.fromkeys([*assignment.import_paths, *sys.path])
    return replace(pickle.loads(assignment.job), dataset=assignment.dataset)


def _work(channel: SocketChannel) -> None:
    setup: Setup = channel.receive()
    slot = setup.slot
    channel.rank = slot.rank
    # Collecting while PyTorch loads finds nothing, and takes a fifth of the time.
    gc.disable()
    serve = resolve_name(setup.target)
    gc.freeze()
    gc.enable()
    if slot.device != "cpu" and (fault := _gpu_fault(slot.device)):
        channel.send(BadGpu(fault))
        return
    if slot.world_size > 1:
        _join_group(setup)
    assignment = channel.receive()
    try:
        job = _load(assignment)
    except Exception as error:
        traceback.print_exc()
        channel.send(BadJob(f"{type(error).__name__}: {error}"))
        return
    serve(channel, job, slot)


def main() -> NoReturn:
    line = socket.socket(fileno=int(sys.argv.pop()))
    line.set_inheritable(False)
    status = 0
    try:
        _work(SocketChannel(line))
    except BaseException as error:
        traceback.print_exc()
        status = error.code if isinstance(error, SystemExit) and isinstance(error.code, int) else 1
    # An ordinary exit waits for threads and children, which may never end.
    os._exit(status)


if __name__ == "__main__":
    main()

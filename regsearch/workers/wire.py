"""What passes over the private socket between a pool and one of its processes."""

import socket
import struct
from dataclasses import dataclass
from pathlib import Path

import cloudpickle

from regsearch.errors import StudyError
from regsearch.training.messages import Job, Slot

_LENGTH = struct.Struct("!Q")


@dataclass(frozen=True)
class Setup:
    """The first message to a process."""

    target: str
    slot: Slot
    # The file at which the ranks of a group meet.
    rendezvous: Path


@dataclass(frozen=True)
class Assignment:
    """The second. The job stays pickled until the worker can import what it refers to."""

    job: bytes
    dataset: Path | None
    import_paths: tuple[str, ...]


@dataclass(frozen=True)
class BadJob:
    """Sent in place of `Ready`: no worker on this machine could load the job."""

    reason: str


@dataclass(frozen=True)
class BadGpu:
    """Sent in place of `Ready`: the installed torch cannot use this worker's card."""

    reason: str


def pack(message: object) -> bytes:
    """Pickle a message, unless it is pickled already."""
    return message if isinstance(message, bytes) else cloudpickle.dumps(message)


def pack_job(job: Job) -> bytes:
    try:
        return pack(job)
    except Exception as error:
        raise StudyError(
            f"The study cannot be sent to workers ({type(error).__name__}: {error}). Its classes, "
            "functions and arguments must not hold open files, locks or connections."
        ) from error


def write_frame(line: socket.socket, payload: bytes) -> None:
    line.sendall(_LENGTH.pack(len(payload)))
    line.sendall(payload)


def read_frame(line: socket.socket) -> bytearray:
    """Raises `EOFError` if the other end is gone, even in the middle of a frame."""
    (length,) = _LENGTH.unpack(_read_exactly(line, _LENGTH.size))
    return _read_exactly(line, length)


def _read_exactly(line: socket.socket, length: int) -> bytearray:
    buffer = bytearray(length)
    rest = memoryview(buffer)
    while rest:
        received = line.recv_into(rest, 0, socket.MSG_WAITALL)
        if not received:
            raise EOFError
        rest = rest[received:]
    return buffer


def socket_pair() -> tuple[socket.socket, socket.socket]:
    """Blocking ends, whatever default timeout the user's program has set."""
    ours, theirs = socket.socketpair()
    ours.settimeout(None)
    theirs.settimeout(None)
    return ours, theirs

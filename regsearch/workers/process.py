"""One worker process, seen from its pool. No call here waits for it, but `join`."""

import os
import pickle
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from threading import Thread

from regsearch.workers.warden import Warden, kill_group
from regsearch.workers.wire import read_frame, socket_pair, write_frame

_TAIL_BYTES = 4000
_TAIL_LINES = 25


@dataclass(frozen=True)
class Exited:
    """Delivered last, after every whole message that the process wrote."""

    reason: str


class Process:
    def __init__(
        self,
        *,
        environment: dict[str, str],
        log: Path,
        warden: Warden,
        deliver: Callable[[object], None],
    ) -> None:
        self._log, self._warden, self._deliver = log, warden, deliver
        self._outbox: SimpleQueue[bytes | None] = SimpleQueue()
        self._ours, self._theirs = socket_pair()
        with log.open("ab") as output:
            self._log_start = output.tell()
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "regsearch.workers.main", str(self._theirs.fileno())],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[self._theirs.fileno()],
                start_new_session=True,
            )
        warden.watch(self._process.pid)
        self._supervisor = _start(self._supervise)

    def send(self, payload: bytes) -> None:
        self._outbox.put(payload)

    def kill(self) -> None:
        # Once the process is reaped, its number may be someone else's.
        if self._process.returncode is None:
            kill_group(self._process.pid)

    def join(self, timeout: float) -> None:
        self._supervisor.join(timeout)

    def _supervise(self) -> None:
        reader, writer = _start(self._read), _start(self._write)
        status = self._process.wait()
        kill_group(self._process.pid)
        self._warden.forget(self._process.pid)
        # A child that left the group may still hold the worker's end. Shutting our copy of that
        # end down ends the stream for all holders, after what has been written.
        with suppress(OSError):
            self._theirs.shutdown(socket.SHUT_RDWR)
        self._theirs.close()
        self._outbox.put(None)
        reader.join()
        self._deliver(Exited(f"{_describe(status)}.{self._tail()}"))
        writer.join()
        self._ours.close()

    def _read(self) -> None:
        try:
            while True:
                self._deliver(pickle.loads(read_frame(self._ours)))
        except (EOFError, OSError):
            pass
        except Exception as error:
            with suppress(OSError), self._log.open("a") as log:
                print(f"The owner could not read a message: {error!r}", file=log)
            self.kill()

    def _write(self) -> None:
        with suppress(OSError):
            while (payload := self._outbox.get()) is not None:
                write_frame(self._ours, payload)
                # It may be huge, and the next may be long in coming.
                del payload

    def _tail(self) -> str:
        try:
            with self._log.open("rb") as log:
                log.seek(max(self._log_start, log.seek(0, os.SEEK_END) - _TAIL_BYTES))
                lines = log.read().decode(errors="replace").strip().splitlines()
        except OSError:
            return ""
        return "\n".join([f" The end of {self._log}:", *lines[-_TAIL_LINES:]]) if lines else ""


def _start(work: Callable[[], None]) -> Thread:
    thread = Thread(target=work, name=f"regsearch{work.__name__}", daemon=True)
    thread.start()
    return thread


def _describe(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    if status == -signal.SIGKILL:
        return "was killed by SIGKILL, which is also how the system ends a process out of memory"
    names = {number.value: number.name for number in signal.Signals}
    return f"was killed by {names.get(-status, f'signal {-status}')}"

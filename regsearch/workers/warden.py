"""A tiny process that outlives a pool's owner just long enough to kill the workers.

Workers cannot be trusted to notice for themselves: one may be stopped, or stuck in C code that
holds the GIL. This file is also the warden's script, so it imports the standard library alone.
"""

import os
import select
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path


def kill_group(leader: int) -> None:
    # macOS refuses to signal a group that holds only zombies.
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


class Warden:
    """Kills the process groups it watches, and deletes `scratch`, when this process ends."""

    def __init__(self, scratch: Path) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__, str(os.getpid()), str(scratch)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )

    def watch(self, leader: int) -> None:
        self._tell(leader)

    def forget(self, leader: int) -> None:
        self._tell(-leader)

    def close(self) -> None:
        # Not just by closing the pipe: a fork of this process may hold it too.
        self._tell(0)
        assert self._process.stdin
        self._process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)

    def _tell(self, number: int) -> None:
        assert self._process.stdin
        with suppress(OSError, ValueError):
            self._process.stdin.write(b"%d\n" % number)


def _keep_watch(owner: int, scratch: str) -> None:
    # A batch system signals every process of a job; the owner decides when it is over.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)
    leaders: set[int] = set()
    with open(0, "rb", buffering=0) as orders:
        while True:
            if not select.select([orders], [], [], 0.5)[0]:
                if os.getppid() == owner:
                    continue
                break
            order = int(orders.readline() or 0)
            if order == 0:
                break
            if order > 0:
                leaders.add(order)
            else:
                leaders.discard(-order)
    for leader in leaders:
        kill_group(leader)
    shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    _keep_watch(int(sys.argv[1]), sys.argv[2])

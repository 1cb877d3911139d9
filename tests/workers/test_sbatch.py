"""conf/study.sbatch under bash, with stand-ins for regsearch and scontrol."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "conf" / "study.sbatch"

REGSEARCH = f"""#!{sys.executable}
import os, signal, sys, time

def stop(*_):
    time.sleep(0.2)
    with open("calls", "a") as calls:
        print("stopped", file=calls)
    sys.exit(int(os.environ["STATUS"]))

signal.signal(signal.SIGTERM, stop)
print(sys.argv[1:], flush=True)
time.sleep(float(os.environ["RUNS_FOR"]))
sys.exit(int(os.environ["STATUS"]))
"""


@pytest.mark.parametrize(
    ("sent", "status", "calls"),
    [
        (None, 0, ""),
        (None, 2, ""),
        (signal.SIGUSR1, 143, "stopped\nscontrol requeue 77\n"),
        (signal.SIGUSR1, 0, "stopped\n"),
        (signal.SIGUSR1, 1, "stopped\n"),
        (signal.SIGTERM, 143, "stopped\n"),
    ],
)
def test_only_a_study_stopped_for_time_is_requeued(tmp_path, sent, status, calls):
    stand_ins = {"regsearch": REGSEARCH, "scontrol": '#!/bin/sh\necho scontrol "$@" >> calls\n'}
    for name, text in stand_ins.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    (tmp_path / "calls").touch()
    environment = {
        "PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}",
        "SLURM_JOB_ID": "77",
        "SLURM_RESTART_COUNT": "1",
        "STATUS": str(status),
        "RUNS_FOR": "60" if sent else "0",
    }
    command = ["bash", SCRIPT, "my study.yaml", "--out", "shared"]
    with subprocess.Popen(
        command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True
    ) as job:
        assert job.stdout.readline().startswith("Attempt 2 on ")
        assert job.stdout.readline() == "['run', 'my study.yaml', '--out', 'shared']\n"
        if sent:
            job.send_signal(sent)
    assert job.returncode == status
    assert (tmp_path / "calls").read_text() == calls

"""Timing whole processes, start-up included."""

import json
import resource
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]


@dataclass(frozen=True)
class Cost:
    wall: float
    # Of the process and every descendant that was waited for.
    cpu: float


def timed(*arguments: object, expect: int = 0) -> Cost:
    """Run `python ARGUMENTS` in the repository's root."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    wall, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode != expect:
        raise SystemExit(f"{command} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return Cost(wall, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)


def timed_study(study: dict[str, Any], folder: Path, *options: object) -> Cost:
    """`regsearch run`, with the results in `folder/study`."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "study.yaml").write_text(json.dumps(study))
    return timed("-m", "regsearch", "run", folder / "study.yaml", "--out", folder, *options)

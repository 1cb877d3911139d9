import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from regsearch.training.messages import Slot
from regsearch.workers.environment import rank_environments
from regsearch.workers.seats import Seat


def test_ranks_agree_on_every_value_and_every_ending(tmp_path):
    seat = Seat((), tuple(Slot(rank=rank, world_size=2) for rank in range(2)))
    with ExitStack() as stack:
        ranks = []
        for environment in rank_environments(seat, os.environ):
            process = subprocess.Popen(
                [sys.executable, "-m", "tests.training.lightning.rank", tmp_path],
                cwd=Path(__file__).parents[3],
                env=environment | {"REGSEARCH_SNAPSHOT_SECONDS": "0"},
                stdout=subprocess.PIPE,
            )
            ranks.append(stack.enter_context(process))
            stack.callback(process.kill)
        first, second = (json.loads(r.communicate(timeout=300)[0].splitlines()[-1]) for r in ranks)
    assert first == second
    assert first["rank"] == [0.5] * 3
    assert first["resumed"][1] == pytest.approx(first["whole"][1])
    endings = {name: (first[name][0], len(first[name][1])) for name in ("pruned", "late", "mlp")}
    assert endings == {"pruned": ("pruned", 2), "late": ("timeout", 1), "mlp": ("finished", 3)}
    assert first["diverged"][0] == "diverged"
    assert "dropout" in first["space"] and "val/loss" in first["test"]

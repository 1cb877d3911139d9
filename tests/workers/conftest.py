from contextlib import ExitStack

import pytest

from regsearch.spec.runner import RunnerSpec
from regsearch.workers.open import open_pool
from tests.workers.puppet import TARGET, Driver, make_job


@pytest.fixture
def drive(tmp_path):
    """Opens and starts a pool of puppets, by default one on the CPU."""
    with ExitStack() as pools:

        def drive(job=None, target=TARGET, **settings):
            runner = RunnerSpec(**{"devices": "cpu", "workers": 1} | settings)
            pool = open_pool(runner, log_folder=tmp_path / "logs", target=target)
            pools.callback(pool.close)
            pool.start(job or make_job())
            return Driver(pool)

        yield drive

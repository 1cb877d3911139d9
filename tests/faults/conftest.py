import json
import shutil
import subprocess
from pathlib import Path

import pytest

from benchmarks import simulated
from benchmarks.audit import audit, finished_trials
from regsearch.files import write_atomically
from regsearch.results.folder import StudyFolder
from regsearch.results.journal import open_study
from regsearch.search.listener import Listener
from regsearch.tracking.store import DATABASE, Store
from tests.faults import saboteur
from tests.servers import mlflow_server, postgres  # noqa: F401
from tests.workers.puppet import wait_until

ROOT = Path(__file__).parents[2]


class Bench(Listener):
    """One study, which a test runs in this process or as a command, as often as it likes."""

    def __init__(self, path, workspace, name="study"):
        self.path, self.workspace = path, workspace
        self.folder = StudyFolder(workspace / name)
        self.settings = simulated.study(name=name, import_root=str(path), sampler="random")
        self.runner = {"devices": "cpu", "workers": 1}
        self.said, self.processes = [], []
        self.order({})

    def say(self, line):
        self.said.append(line)

    def order(self, orders):
        write_atomically(self.path / "orders.json", json.dumps(orders))

    def study(self, trials, **changes):
        return self.settings | {"budget": {"trials": trials}} | changes

    def run(self, trials, *, target=saboteur.SIMULATED, **changes):
        study = self.study(trials, **changes)
        return simulated.run(study, self.workspace, self, runner=self.runner, target=target)

    def start(self, trials, *, before=(), **changes):
        for name, contents in ("study", self.study(trials, **changes)), ("runner", self.runner):
            (self.path / f"{name}.yaml").write_text(json.dumps(contents))
        command = [
            *(*before, *simulated.command(saboteur.SIMULATED), "run", self.path / "study.yaml"),
            *("--out", self.workspace, "--conf", self.path / "runner.yaml"),
        ]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        self.processes.append(subprocess.Popen(command, cwd=ROOT, **pipes))
        return self.processes[-1]

    def wait_for(self, name):
        """Until the command's workers have begun this fit."""
        owner = self.processes[-1]
        wait_until(lambda: self.tries(name) or owner.poll() is not None)
        assert owner.poll() is None, owner.stdout.read()

    def tries(self, name):
        return sum(str(name) in names for names in saboteur.attempts(self.path))

    @property
    def finished(self):
        return finished_trials(self.folder)

    @property
    def states(self):
        return [trial.state.name for trial in open_study(self.folder.journal).trials]

    def audit(self, total, uri=None):
        audit(self.folder, total, uri)


@pytest.fixture(scope="session")
def blank_database(tmp_path_factory):
    folder = tmp_path_factory.mktemp("blank")
    Store(folder, None).connect()
    return folder / DATABASE


@pytest.fixture
def make_bench(tmp_path, blank_database, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    (workspace := tmp_path / "runs").mkdir()
    shutil.copy(blank_database, workspace)
    made = []

    def make_bench(name):
        made.append(Bench(tmp_path / name, workspace, name))
        return made[-1]

    yield make_bench
    for process in (process for bench in made for process in bench.processes):
        process.kill()
        process.wait()
        process.stdout.close()


@pytest.fixture
def bench(make_bench):
    return make_bench("study")

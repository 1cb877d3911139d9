"""Holding a study's folder, with workers ready to work in it."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from regsearch.errors import InputError
from regsearch.results.folder import StudyFolder
from regsearch.search.crew import NO_ROOM, Crew, no_room
from regsearch.search.listener import Listener
from regsearch.search.signals import Signals
from regsearch.spec.runner import RunnerSpec
from regsearch.spec.study import StudySpec
from regsearch.workers.open import open_pool

if TYPE_CHECKING:
    from regsearch.search.plan import Plan


def _unwritable(folder: StudyFolder, error: OSError) -> Exception:
    problem = f"Can't write in {folder.path}: {error.strerror}"
    return no_room(problem) if error.errno in NO_ROOM else InputError(f"{problem}.")


@contextmanager
def held(folder: StudyFolder) -> Iterator[None]:
    """Lock the folder. If no study comes to be in it, leave nothing behind."""
    made = [path for path in (folder.path, *folder.path.parents) if not path.exists()]
    lock = FileLock(folder.path / ".lock", timeout=0)
    try:
        folder.path.mkdir(parents=True, exist_ok=True)
        strangers = [path.name for path in folder.path.iterdir() if not folder.owns(path)]
        if strangers and not (folder.identity.exists() or folder.journal.exists()):
            raise InputError(
                f"{folder.path} holds {strangers[0]}, and is not a study's folder. "
                "Choose another --out, or another name."
            )
        lock.acquire()
    except Timeout:
        raise InputError(f"Another process is running the study in {folder.path}.") from None
    except OSError as error:
        raise _unwritable(folder, error) from None
    try:
        # Left by a process that was killed while it wrote.
        for file in folder.path.rglob(".*.partial"):
            file.unlink(missing_ok=True)
        yield
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        raise _unwritable(folder, error) from None
    finally:
        shutil.rmtree(folder.data, ignore_errors=True)
        if made and not folder.identity.exists():
            shutil.rmtree(folder.path, ignore_errors=True)
            with suppress(OSError):
                for parent in made[1:]:
                    parent.rmdir()
        lock.release()


@contextmanager
def prepared(
    spec: StudySpec,
    runner: RunnerSpec,
    path: Path,
    listener: Listener,
    *,
    most: int | None,
    target: str = "regsearch.training.serve:serve",
) -> Iterator[tuple["Plan", Crew]]:
    folder, signals = StudyFolder(path), Signals()
    with (
        signals.caught(),
        held(folder),
        closing(open_pool(runner, log_folder=folder.logs, most=most, target=target)) as pool,
    ):
        # Imported only now, so that it loads while the workers start.
        from regsearch.search.plan import make_plan

        crew = Crew(pool, signals=signals, say=listener.say)
        plan = make_plan(spec, runner, folder, crew, job_id=uuid.uuid4().hex)
        crew.task_timeout = runner.trial_timeout or crew.task_timeout
        yield plan, crew

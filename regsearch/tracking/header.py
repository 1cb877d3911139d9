"""What a study's parent run says about where the study came from."""

import getpass
import platform
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from regsearch.knobs import ModelKind

_LIBRARIES = (
    "regsearch",
    "torch",
    "pytorch-lightning",
    "lightning",
    "optuna",
    "mlflow",
    "numpy",
    "pandas",
    "scikit-learn",
)


@dataclass(frozen=True, kw_only=True)
class StudyHeader:
    # The seed, the objective, the data's fingerprint and the like.
    params: dict[str, Any]
    # Texts to attach, by file name: the study file.
    files: dict[str, str]
    # Its git commit is recorded.
    source_folder: Path
    # The keys that vary between trials, which name their runs.
    searched: tuple[str, ...]
    objective: str
    # Someone's own model keeps its own dropout and decay when those knobs are off.
    kind: ModelKind = "mlp"
    # What was done to the data.
    data_notes: tuple[str, ...] = ()


def library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions


def git_tags(folder: Path) -> dict[str, str]:
    """The remote's address is left out, since it may hold a token."""
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uno"]
    try:
        done = subprocess.run(
            command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=5
        )
    except (OSError, subprocess.TimeoutExpired):
        return {}
    lines = done.stdout.decode(errors="replace").splitlines()
    facts = dict(line[2:].split(" ", 1) for line in lines if line.startswith("# branch."))
    if facts.get("branch.oid", "(initial)") == "(initial)":
        return {}
    return {
        "mlflow.source.git.commit": facts["branch.oid"],
        "mlflow.source.git.branch": facts["branch.head"],
        "mlflow.source.git.dirty": str(any(not line.startswith("#") for line in lines)).lower(),
    }


def user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "unknown"

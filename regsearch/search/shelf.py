"""Trained weights that may still matter, kept on disk so that a resumed study has them."""

import io
import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from regsearch.files import write_atomically
from regsearch.results.archives import is_intact
from regsearch.results.folder import StudyFolder
from regsearch.results.summary import Candidate
from regsearch.training.messages import Finished


@dataclass(frozen=True)
class Trained:
    candidate: Candidate
    epochs: float
    # Out of fold; None for a module that isn't ours.
    predictions: np.ndarray | None
    # One that a `Shelf` wrote, or a single checkpoint.
    file: Path

    def checkpoints(self) -> list[bytes]:
        """One for each fold."""
        if self.file.suffix == ".ckpt":
            return [self.file.read_bytes()]
        with np.load(self.file) as arrays:
            return [arrays[key].tobytes() for key in arrays if key.startswith("fold")]


class Shelf:
    def __init__(self, folder: Path) -> None:
        """Damaged files are deleted, so that their fits are trained again."""
        self.folder = folder
        for file in folder.glob("*.npz"):
            if not is_intact(file):
                file.unlink()

    def file(self, name: str) -> Path:
        return self.folder / f"{name}.npz"

    def put(self, name: str, candidate: Candidate, result: Finished) -> None:
        about = {"candidate": candidate.model_dump(), "epochs": result.epochs}
        arrays = {f"fold{i}": np.frombuffer(c, np.uint8) for i, c in enumerate(result.checkpoints)}
        if result.predictions is not None:
            arrays["predictions"] = result.predictions
        buffer = io.BytesIO()
        np.savez(buffer, about=json.dumps(about), allow_pickle=False, **arrays)
        write_atomically(self.file(name), buffer.getvalue())

    def get(self, name: str) -> Trained | None:
        file = self.file(name)
        if not file.exists():
            return None
        with np.load(file) as arrays:
            about = json.loads(arrays["about"].item())
            candidate = Candidate.model_validate(about["candidate"])
            return Trained(candidate, about["epochs"], arrays.get("predictions"), file)

    def all(self) -> Iterator[Trained]:
        return filter(None, (self.get(file.stem) for file in sorted(self.folder.glob("*.npz"))))

    def keep_only(self, names: Collection[str]) -> None:
        for file in self.folder.glob("*"):
            if file.stem not in names:
                file.unlink()


def saved_checkpoints(folder: StudyFolder) -> Iterator[dict[str, Any]]:
    """The study's intact checkpoints, one at a time: those delivered, then one for each leader."""
    from regsearch.results.checkpoint import unpack

    yield from map(unpack, filter(is_intact, (folder.best, *folder.ensemble.glob("*"))))
    yield from (unpack(trained.checkpoints()[0]) for trained in Shelf(folder.trials).all())

"""A dataset as a folder of files that every worker maps into memory, so that all share one copy."""

import json
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from regsearch.data.dataset import Dataset, Fold
from regsearch.files import write_atomically

_ABOUT = "dataset.json"
_SPARSE_PARTS = ("data", "indices", "indptr")


def save_dataset(dataset: Dataset, folder: Path) -> None:
    arrays = {"y": dataset.y, "numeric": dataset.numeric, "test": dataset.test}
    if dataset.kind == "text":
        arrays |= {f"x_{part}": getattr(dataset.x, part) for part in _SPARSE_PARTS}
    else:
        arrays["x"] = dataset.x
    if dataset.test_blocks is not None:
        arrays["test_blocks"] = dataset.test_blocks
    for number, fold in enumerate(dataset.folds):
        arrays |= {f"train_{number}": fold.train, f"validation_{number}": fold.validation}

    folder.mkdir(parents=True, exist_ok=True)
    # Written last, so that a folder with this file in it is whole.
    (folder / _ABOUT).unlink(missing_ok=True)
    for name, array in arrays.items():
        # Writing over the old file would change it under any process that has it mapped.
        (folder / f"{name}.npy").unlink(missing_ok=True)
        with (folder / f"{name}.npy").open("wb") as file:
            # Given a real file, NumPy reports a full disk without saying that it is one.
            np.save(SimpleNamespace(write=file.write), array, allow_pickle=False)
    about = {
        "kind": dataset.kind,
        "task": dataset.task,
        "classes": dataset.classes,
        "sources": dataset.sources,
        "shape": dataset.x.shape,
        "folds": len(dataset.folds),
        "has_test_blocks": dataset.test_blocks is not None,
        "fingerprint": dataset.fingerprint,
    }
    write_atomically(folder / _ABOUT, json.dumps(about))


def open_dataset(folder: Path) -> Dataset:
    about = json.loads((folder / _ABOUT).read_text(encoding="utf-8"))

    def mapped(name: str) -> np.ndarray:
        # Copy-on-write counts as writable, which torch.from_numpy wants, and never alters the file.
        return np.asarray(np.load(folder / f"{name}.npy", mmap_mode="c", allow_pickle=False))

    x: Any
    if about["kind"] == "text":
        from scipy.sparse import csr_array

        parts = tuple(mapped(f"x_{part}") for part in _SPARSE_PARTS)
        x = csr_array(parts, shape=tuple(about["shape"]), copy=False)
    else:
        x = mapped("x")
    return Dataset(
        x=x,
        y=mapped("y"),
        kind=about["kind"],
        task=about["task"],
        classes=tuple(about["classes"]),
        sources=tuple(about["sources"]),
        numeric=mapped("numeric"),
        folds=tuple(
            Fold(mapped(f"train_{number}"), mapped(f"validation_{number}"))
            for number in range(about["folds"])
        ),
        test=mapped("test"),
        test_blocks=mapped("test_blocks") if about["has_test_blocks"] else None,
        fingerprint=about["fingerprint"],
    )

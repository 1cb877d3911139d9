import sys
from pathlib import Path
from textwrap import dedent

import pytest


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a file beside a small table, in a folder other than the working one."""
    folder = tmp_path / "studies"
    folder.mkdir()
    for name in ("credit.csv", "later.csv", "images.npz"):
        (folder / name).write_text("id,class\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write(contents: str | bytes, name: str = "study.yaml") -> Path:
        path = folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(dedent(contents).encode() if isinstance(contents, str) else contents)
        return path

    return write

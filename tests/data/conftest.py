from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from regsearch.data.load import LoadedData, load_data
from regsearch.spec.study import DataSpec


@pytest.fixture
def customers() -> pd.DataFrame:
    """A clean table, with every cell as text."""
    generator, rows = np.random.default_rng(0), 40
    days = pd.to_timedelta(generator.integers(0, 500, rows), "D")
    frame = pd.DataFrame(
        {
            "age": generator.integers(18, 80, rows),
            "income": (generator.random(rows) * 90_000).round(2),
            "balance": generator.normal(0, 300, rows).round(2),
            "joined": pd.Timestamp("2023-01-01") + days,
            "city": generator.choice(["Zürich", "Besançon", "New York"], rows),
            "churned": generator.choice(["yes", "no"], rows),
        }
    ).astype(str)
    frame.loc[[3, 17, 25], "balance"] = ""
    return frame


@pytest.fixture
def load(tmp_path: Path):
    """Load a frame, or the text or bytes of a file. The target is the frame's last column."""

    def load(contents, name="table.csv", *, seed=0, cross_validate=True, **keys) -> LoadedData:
        path = tmp_path / name
        keys.setdefault(
            "target", contents.columns[-1] if hasattr(contents, "columns") else "churned"
        )
        if isinstance(contents, pd.DataFrame):
            contents = contents.to_csv(index=False)
        if contents is not None:
            path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return load_data(DataSpec(path=path, **keys), seed=seed, cross_validate=cross_validate)

    return load


@pytest.fixture
def column(load):
    """Load cells, repeated to fill 40 rows, as column `v`; give its features and the result."""

    def column(cells, *, separator=",", **keys):
        frame = pd.DataFrame({"v": np.resize(cells, max(40, len(cells)))})
        frame["other"] = np.arange(len(frame)) * 3 + 7
        frame["y"] = np.random.default_rng(0).choice(["a", "b"], len(frame))
        text = frame.to_csv(index=False, sep=separator)
        loaded = load(text, target="y", split={"test": 0}, **keys)
        own = [source == "v" for source in loaded.dataset.sources]
        return loaded.dataset.x[: len(cells), own], loaded

    return column

"""Seeded random files: each gives a sound dataset or a message, and never a crash."""

import numpy as np
import pytest

from regsearch.data.new_rows import read_new_rows
from regsearch.errors import InputError

ODD_CELLS = [
    *("", " ", "NA", "?", "-", "inf", "-inf", "1e999", "1e-320", "0", "007", "1,5", "1.234", "5%"),
    *("$", "()", "1.", "٣", "x", "True", '"', "a\nb", ";", "Total", "31/02/2020", "0000-00-00"),
    *("9999-12-31", "1/2/03", "25:00", "1 Jan 0001", "9" * 400, "é", "=1", "y"),
]
SEEDS = range(30)


@pytest.mark.parametrize("seed", SEEDS)
def test_numbers_survive_any_regional_format(seed, column):
    generator = np.random.default_rng(seed)
    places = generator.choice([1, 2, 4])
    values = (generator.normal(size=40) * 10.0 ** generator.integers(0, 7, 40)).round(places)
    point, group = generator.choice([".,", ",.", ", ", ".'", ",\xa0"])
    marks = str.maketrans({".": point, ",": group if seed % 3 else ""})
    cells = [f"{value:,.{places}f}".translate(marks) for value in values]
    features, _ = column(cells, separator=generator.choice([",", ";", "\t"]))
    np.testing.assert_allclose(features[:, 0], values, rtol=1e-6)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", SEEDS)
def test_odd_cells(seed, customers, load, tmp_path):
    generator = np.random.default_rng(seed)
    frame = customers[: generator.choice([1, 3, 12, 40, 40, 40])].copy()
    for name in generator.choice(frame.columns, 2):
        rows = generator.random(len(frame)) < generator.choice([0.05, 0.5, 1])
        frame.loc[rows, name] = generator.choice(generator.choice(ODD_CELLS, 3), rows.sum())
    target, other = generator.choice(frame.columns, 2, replace=False)
    key = generator.choice(["drop", "categorical", "numeric", "group", "time", "text"])
    try:
        loaded = load(frame, target=target, **{key: other})
    except InputError:
        return
    dataset = loaded.dataset
    x = dataset.x.toarray() if key == "text" else dataset.x
    assert x.shape == (len(dataset.y), len(dataset.sources)) and x.dtype == np.float32
    assert not np.isinf(x).any() and np.isfinite(dataset.y).all()
    assert np.isin(x[:, ~dataset.numeric], [0, 1]).all()
    # What training could read, predicting can read.
    schema = loaded.schema.from_json(loaded.schema.to_json())
    again = schema.encode(read_new_rows(tmp_path / "table.csv", schema))
    if again.shape == x.shape:
        np.testing.assert_array_equal(again.toarray() if key == "text" else again, x)


@pytest.mark.parametrize("seed", SEEDS)
def test_damaged_bytes(seed, customers, load):
    generator = np.random.default_rng(seed)
    saved = bytearray(customers.to_csv(index=False).encode())
    for position in generator.integers(0, len(saved), generator.integers(1, 6)):
        saved[position] = generator.choice(list(b'",;\n\r\0\xff '))
    try:
        dataset = load(bytes(saved[: generator.choice([60, 900, 9000])])).dataset
    except InputError:
        return
    assert len(dataset.x) == len(dataset.y) <= len(customers) + 5

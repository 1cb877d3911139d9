"""Bundled tables, arrays and text, and the folder that workers open."""

import subprocess
import sys
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest

from regsearch.data.builtin import read_builtin
from regsearch.data.load import load_data
from regsearch.data.new_rows import read_new_rows
from regsearch.data.store import open_dataset, save_dataset
from regsearch.errors import InputError
from regsearch.spec.study import BUILTIN_DATA, DataSpec

PIXELS = np.random.default_rng(0).integers(0, 256, (30, 3, 6, 5), dtype=np.uint8)
LABELS = np.arange(30) % 3


@pytest.fixture
def arrays(load, tmp_path):
    def arrays(**contents):
        np.savez(tmp_path / "arrays.npz", **contents)
        return load(None, "arrays.npz")

    return arrays


@pytest.fixture
def reviews():
    texts = [f"{'Good' if i % 2 else 'BAD'} film, isn't it? Film w{i}" for i in range(30)]
    return pd.DataFrame({"review": texts, "stars": LABELS, "liked": np.arange(30) % 2})


@pytest.mark.parametrize("name", BUILTIN_DATA)
def test_builtins_match_scikit_learn(name):
    from sklearn import datasets

    theirs = getattr(datasets, f"load_{name}")(as_frame=True).frame
    pd.testing.assert_frame_equal(
        read_builtin(name).reset_index(drop=True), theirs, check_dtype=False
    )
    dataset = load_data(DataSpec(builtin=name), seed=0, cross_validate=True).dataset
    assert (dataset.task == "regression") == (name == "diabetes")


@pytest.mark.parametrize(
    ("x", "expected"),
    [(PIXELS, PIXELS), (PIXELS.transpose(0, 2, 3, 1), PIXELS), (PIXELS[:, 0], PIXELS[:, :1])],
)
def test_images_become_channels_first(x, expected, arrays, tmp_path):
    loaded = arrays(x_train=x[:24], y_train=LABELS[:24, None], x_test=x[24:], y_test=LABELS[24:])
    dataset, schema = loaded.dataset, loaded.schema
    np.testing.assert_array_equal(dataset.x, expected, strict=True)
    assert (dataset.kind, dataset.classes, len(dataset.folds)) == ("images", (0, 1, 2), 1)
    assert dataset.test.tolist() == list(range(24, 30))
    np.testing.assert_array_equal(
        schema.encode(read_new_rows(tmp_path / "arrays.npz", schema)), expected[24:]
    )
    np.testing.assert_array_equal(schema.encode(x[0].astype(int)), expected[:1], strict=True)
    for wrong in (x / 255, x[:, ..., :2]):
        with pytest.raises(InputError):
            schema.encode(wrong)


def test_a_table_of_arrays_with_soft_targets(arrays):
    generator = np.random.default_rng(0)
    x, y = generator.normal(size=(30, 4)), generator.dirichlet(np.ones(3), 30)
    x[:, 1] = 5
    loaded = arrays(x_train=x[:24], y_train=y[:24], x_test=x[24:], y_test=y[24:])
    np.testing.assert_allclose(loaded.dataset.y, y.astype(np.float32), rtol=1e-6, strict=True)
    assert (loaded.dataset.kind, loaded.dataset.out_features) == ("table", 3)
    np.testing.assert_array_equal(loaded.schema.encode(x), loaded.dataset.x)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({"x_train": PIXELS.astype(object), "y_train": LABELS}, "Python objects"),
        ({"images": PIXELS}, "no array 'x_train'"),
        ({"x_train": PIXELS, "y_train": LABELS[:9]}, "30 rows and y_train has 9"),
        ({"x_train": PIXELS, "y_train": np.ones((30, 2))}, "sum to 1"),
        ({"x_train": PIXELS * np.nan, "y_train": LABELS}, "missing or infinite"),
    ],
)
def test_bad_arrays(contents, message, arrays):
    with pytest.raises(InputError, match=message):
        arrays(**contents)


def test_a_bag_of_words(reviews, load):
    loaded = load(reviews, text="review", vocabulary=5)
    assert loaded.schema.vocabulary == ("film", "isn't", "it", "bad", "good")
    assert loaded.dataset.x[:2].toarray().tolist() == [[1, 1, 1, 1, 0], [1, 1, 1, 0, 1]]
    assert (loaded.dataset.x.format, loaded.dataset.x.dtype) == ("csr", np.float32)
    assert "Left out 'stars': data.text is the only input." in loaded.notes
    new = loaded.schema.encode(pd.DataFrame({"Review": ["good, new", None]}))
    assert new.toarray().tolist() == [[0, 0, 0, 0, 1], [0] * 5]

    loaded = load(reviews, text="review")
    numbered = {word for word in loaded.schema.vocabulary if word[0] == "w"}
    assert numbered == {f"w{row}" for row in loaded.dataset.folds[0].train}


def test_saved_datasets_are_the_same_and_mapped(customers, reviews, load, tmp_path):
    for loaded in (load(customers, time="joined"), load(reviews, text="review")):
        save_dataset(loaded.dataset, tmp_path / "data")
        opened = open_dataset(tmp_path / "data")
        ours, theirs = asdict(opened), asdict(loaded.dataset)
        numbers = opened.x
        if opened.kind == "text":
            ours["x"], theirs["x"], numbers = (
                opened.x.toarray(),
                theirs["x"].toarray(),
                opened.x.data,
            )
        np.testing.assert_equal(ours, theirs)
        assert numbers.flags.writeable
        while not isinstance(numbers, np.memmap):
            numbers = numbers.base


def test_heavy_libraries_stay_out(customers, load, tmp_path):
    save_dataset(load(customers).dataset, tmp_path)
    script = f"""
import sys, pathlib
from regsearch.data.store import open_dataset
open_dataset(pathlib.Path({str(tmp_path)!r}))
assert not {{"pandas", "pyarrow", "scipy", "pydantic"}} & set(sys.modules)
from regsearch.data.load import DataSpec, load_data
table = DataSpec(path={str(tmp_path / "table.csv")!r}, target="churned")
for spec in (table, DataSpec(builtin="iris")):
    load_data(spec, seed=0, cross_validate=True)
assert not {{"sklearn", "scipy", "torch"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)

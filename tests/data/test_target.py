import numpy as np
import pandas as pd
import pytest

from regsearch.errors import InputError


def table(y, name="y"):
    return pd.DataFrame({"x": np.random.default_rng(0).normal(size=len(y)), name: y})


@pytest.mark.parametrize(
    ("y", "name", "task", "in_doubt"),
    [
        (np.arange(100) % 2 + 1, "y", "classification", False),
        (np.arange(100) / 7, "y", "regression", False),
        (np.arange(100) * 1234, "y", "regression", False),
        (np.arange(100) % 10, "y", "classification", True),
        (np.arange(260) % 26, "y", "classification", True),
        (np.repeat(range(3, 9), [3, 12, 50, 60, 20, 4]), "quality", "regression", True),
        (np.repeat(range(3, 9), [3, 12, 50, 60, 20, 4]), "class", "classification", True),
        (np.repeat(range(6), [90, 40, 20, 9, 4, 1]), "visits", "regression", True),
    ],
)
def test_classes_or_a_quantity(y, name, task, in_doubt, load):
    loaded = load(table(y, name))
    assert loaded.dataset.task == task
    assert task in loaded.summary
    assert any("data.task" in note for note in loaded.notes) == in_doubt
    assert loaded.dataset.y.dtype == (np.float64 if task == "regression" else np.int64)


@pytest.mark.parametrize(
    ("written", "classes"),
    [
        (["10", "2", "2.0", "-1"], (-1, 2, 10)),
        (["TRUE", "false"], (False, True)),
        (["0.5", "1.5"], (0.5, 1.5)),
        (["1", "U", "2"], ("1", "2", "U")),
        (["007", "010"], ("007", "010")),
        (["Fire ", "Fire", "fire", "None"], ("Fire", "None")),
    ],
)
def test_labels_keep_their_type(written, classes, load):
    schema = load(table(written * 12), task="classification").schema
    assert repr(type(schema).from_json(schema.to_json()).classes) == repr(classes)


def test_rows_with_no_target(load):
    frame = table(["a", "b", "NA", ""] * 12)
    loaded = load(frame)
    assert len(loaded.dataset.y) == 24
    assert "24 rows with no 'y' (line 4, 5, 8" in loaded.notes[0]
    assert load(frame, categorical="y").schema.classes == ("a", "b", "NA")
    assert len(load(table(["1.5", "inf", "2.5", "4"] * 12)).dataset.y) == 36


@pytest.mark.parametrize(
    ("y", "keys", "message"),
    [
        (["a"] * 20, {}, "one value only, 'a'"),
        ([""] * 20, {}, "No row has a value"),
        (["1", "low", "high"] * 9, {"task": "regression"}, "Line 3 has 'low'"),
        ([f"name {i}" for i in range(50)], {}, "too many for classes"),
        (["2020-01-01", "2021-05-05"] * 9, {}, "is a date"),
        (["a", "b"] * 9, {"drop": "y"}, "names the target"),
        (["a", "b"] * 9, {"drop": "x"}, "No column is left"),
        (["a", "b"], {}, "cannot be split"),
    ],
)
def test_nothing_to_learn(y, keys, message, load):
    with pytest.raises(InputError, match=message):
        load(table(y), **keys)


def test_a_column_that_gives_the_target_away(load):
    frame = table(np.repeat(["a", "b"], 60))
    frame.insert(0, "flag", np.random.default_rng(1).integers(0, 2, 120))
    assert not load(frame).notes
    frame.insert(0, "refund", np.where(frame.y == "a", "sent", "none"))
    assert ["'refund' all but gives away" in note for note in load(frame).notes] == [True]
    frame["price"] = np.exp(frame.x)
    assert ["'x' all but gives away" in note for note in load(frame).notes] == [True]

"""No row that is scored was trained on."""

import numpy as np
import pandas as pd
import pytest

from regsearch.errors import InputError


def noise(rows, columns=6, *, levels=None, seed=0, quantity=False):
    generator = np.random.default_rng(seed)
    shape = rows, columns
    x = generator.integers(0, levels, shape) if levels else generator.normal(size=shape).round(4)
    y = generator.normal(size=rows).round(4) if quantity else generator.choice(["no", "yes"], rows)
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def copied(frame, times):
    return pd.concat([frame] * times).sample(frac=1, random_state=0).reset_index(drop=True)


def leaked(dataset, ignore=None):
    """How many validation and test rows have the features and target of a row trained on."""
    x = dataset.x.toarray() if dataset.kind == "text" else dataset.x
    x = x[:, [source != ignore for source in dataset.sources]] if ignore else x
    rows = [(row.tobytes(), y) for row, y in zip(x, dataset.y.tolist(), strict=True)]
    pairs = [(fold.validation, fold.train) for fold in dataset.folds]
    pairs.append((dataset.test, dataset.development))
    return sum(len({rows[i] for i in held} & {rows[i] for i in train}) for held, train in pairs)


def said(loaded):
    return "\n".join(loaded.notes)


@pytest.mark.parametrize(
    "frame",
    [
        copied(noise(100), 3),
        copied(noise(20), 50),
        copied(noise(100, 1), 5),
        copied(noise(300, 4, levels=4), 3),
        copied(noise(200, 3, levels=3, quantity=True), 3),
        pd.concat([noise(200).assign(y="no"), copied(noise(10, seed=1).assign(y="yes"), 30)]),
    ],
)
def test_copies_stay_on_one_side_however_many(frame, load):
    loaded = load(frame)
    dataset = loaded.dataset
    assert leaked(dataset) == 0 and len(dataset.y) == len(frame)
    assert "stay on one side" in said(loaded)
    assert len(set(dataset.test_blocks)) < len(dataset.test)


def test_copies_of_texts_and_images(load, tmp_path):
    texts = noise(40).assign(text=[f"word{i % 8} other{i // 8}" for i in range(40)])[["text", "y"]]
    assert leaked(load(copied(texts, 4), text="text").dataset) == 0
    texts[:10].to_csv(tmp_path / "test.csv", index=False)
    assert not len(load(texts, text="text", test_path=tmp_path / "test.csv").dataset.test)

    images = np.random.default_rng(0).integers(0, 256, (90, 5, 5), dtype=np.uint8)
    train, test = np.tile(np.arange(40), 4), np.arange(30, 90)
    arrays = {"x_train": images[train], "y_train": train % 2, "x_test": images[test]}
    np.savez(tmp_path / "a.npz", **arrays, y_test=test % 2)
    dataset = load(None, "a.npz").dataset
    assert (leaked(dataset), len(dataset.test), len(dataset.development)) == (0, 50, 160)


@pytest.mark.parametrize("keys", [{"levels": 2}, {"levels": 4}, {"levels": 4, "quantity": True}])
def test_rows_that_must_repeat_are_split_like_any_others(keys, load, tmp_path):
    loaded = load(noise(1000, 3, **keys))
    assert len(loaded.dataset.test) == 200 and "most rows must repeat" in said(loaded)
    noise(100, 3, seed=1, **keys).to_csv(tmp_path / "test.csv", index=False)
    assert len(load(noise(1000, 3, **keys), test_path=tmp_path / "test.csv").dataset.test) == 100


@pytest.mark.parametrize("keys", [{}, {"columns": 2, "levels": 3, "quantity": True}])
@pytest.mark.parametrize(("new", "left"), [(60, 60), (5, 0), (0, 0)])
def test_test_rows_that_were_trained_on_are_left_out(keys, new, left, load, tmp_path):
    train, path = noise(200, **keys), tmp_path / "test.csv"
    noise(9, seed=2, **keys).to_csv(path, index=False)
    clean = load(train, test_path=path).dataset
    pd.concat([train[:50], noise(new, seed=1, **keys)]).to_csv(path, index=False, sep=";")
    loaded = load(train, test_path=path)
    assert (len(loaded.dataset.test), loaded.copied_test_rows) == (left, 50)
    assert loaded.dataset.fingerprint == clean.fingerprint
    assert f"50 of the {50 + new} test rows" in said(loaded)
    assert ("no gain" in said(loaded)) == (not left)


@pytest.mark.parametrize("key", ["group", "time"])
def test_copies_in_another_group_or_at_another_time(key, load):
    frame = pd.concat([noise(300), noise(300)[:100]]).sample(frac=1, random_state=0)
    frame.insert(0, "k", np.arange(400) // 4 + 500)
    loaded = load(frame, **{key: "k"})
    assert leaked(loaded.dataset, ignore="k") == 0 and len(loaded.dataset.test) > 30
    assert "validation rows repeat a training row" in said(loaded)
    frame = copied(noise(40), 20)
    frame.insert(0, "k", np.arange(800) // 4 + 500)
    with pytest.raises(InputError, match="too few to score"):
        load(frame, **{key: "k"})


def test_one_shop_on_many_days_is_no_copy(load):
    frame = pd.concat([noise(40)] * 10).assign(y=noise(400, seed=1).y.to_numpy())
    frame.insert(0, "day", np.arange(400) // 40 + 500)
    dataset = load(frame, time="day").dataset
    assert (len(dataset.y), len(dataset.test)) == (400, 80)


@pytest.mark.parametrize(
    ("spelt", "message"),
    [
        (["Y", "no"], "'Y', in 20 rows from line 2; no test row has training's 'yes'"),
        (["Y", "no", "yes", "no"], "'Y', in 10 rows from line 2; training's are 'no', 'yes'"),
        (["1", "0"], "'1', '0'.*'yes'"),
    ],
)
def test_a_class_spelt_another_way_in_the_test_file(spelt, message, load, tmp_path):
    noise(40, seed=1).assign(y=np.resize(spelt, 40)).to_csv(tmp_path / "test.csv", index=False)
    with pytest.raises(InputError, match=message):
        load(noise(200), test_path=tmp_path / "test.csv")


@pytest.mark.parametrize(
    "marks",
    [
        {"order": np.arange(300) * 7 + 1000},
        {"source": np.repeat(["a", "b", "c"], 100)},
        {"order": np.arange(300) + 1000, "at": pd.date_range("2024-01-01", periods=300, freq="h")},
    ],
)
def test_copies_that_differ_in_a_number_or_a_source(marks, load, tmp_path):
    frame = pd.concat([noise(100)] * 3).assign(**marks)
    loaded = load(frame, target="y")
    trained, tested = (
        set(loaded.dataset.x[rows, 0]) for rows in (loaded.dataset.development, loaded.dataset.test)
    )
    assert len(tested) == 20 and not trained & tested
    assert "200 rows repeat another in all but" in said(loaded)
    frame[200:].to_csv(tmp_path / "test.csv", index=False)
    assert load(frame[:200], target="y", test_path=tmp_path / "test.csv").copied_test_rows == 100


def test_copies_whose_labels_differ_stay_on_one_side(load):
    dataset = load(copied(noise(100), 3).assign(y=noise(300, seed=1).y)).dataset
    assert not set(dataset.x[dataset.test, 0]) & set(dataset.x[dataset.development, 0])


def test_test_rows_of_a_group_that_was_trained_on_are_left_out(load, tmp_path):
    test = noise(100, seed=1).assign(patient=[f"P{i // 5 + 30}" for i in range(100)])
    test.to_csv(tmp_path / "test.csv", index=False)
    train = noise(200).assign(patient=[f"p{i // 5}" for i in range(200)])
    loaded = load(train, target="y", group="patient", test_path=tmp_path / "test.csv")
    np.testing.assert_allclose(loaded.dataset.x[loaded.dataset.test, 0], test.x0[50:], rtol=1e-6)
    assert "50 of the 100 test rows have a 'patient' that was trained on" in said(loaded)


def test_a_test_target_in_thousands_is_refused(load, tmp_path):
    train, test = (noise(n, quantity=True).assign(y=lambda f: 300 + 50 * f.y) for n in (200, 40))
    test.to_csv(tmp_path / "test.csv", index=False)
    with pytest.raises(InputError, match="same unit in both"):
        load(train.assign(y=train.y * 1000), test_path=tmp_path / "test.csv")

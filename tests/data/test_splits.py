import numpy as np
import pandas as pd
import pytest

from regsearch.data.splits import fold_count, stratified_splits, time_splits
from regsearch.errors import InputError
from regsearch.spec.study import SplitSpec


def parts(splits):
    return [(fold.train, fold.validation, splits.test) for fold in splits.folds]


@pytest.mark.parametrize("seed", range(40))
def test_any_split_keeps_its_promises(seed):
    generator = np.random.default_rng(seed)
    rows, folds = generator.integers(60, 400), generator.integers(1, 6)
    y = generator.zipf(2, rows) % 12 if seed % 3 else generator.normal(size=rows)
    units = generator.integers(0, rows // 2, rows) if seed % 2 else np.arange(rows)
    split = SplitSpec(test=generator.choice([0, 0.1, 0.3]))
    splits = stratified_splits(y, units, split, folds=folds, seed=seed)
    for three in parts(splits):
        assert sorted(np.concatenate(three)) == list(range(rows))
        assert sum(len(set(units[part])) for part in three) == len(set(units))
        assert y.dtype.kind == "f" or set(y[three[0]]) == set(y)
    validated = np.concatenate([fold.validation for fold in splits.folds])
    assert len(set(validated)) == len(validated)
    assert abs(len(splits.test) / rows - split.test) < 0.08


@pytest.mark.parametrize("seed", range(20))
def test_the_future_stays_out_of_training(seed):
    generator = np.random.default_rng(seed)
    times = generator.zipf(1.5, 200).astype(float) * generator.choice([-1, 1])
    splits = time_splits(times, SplitSpec(), folds=seed % 5 + 1)
    for train, validation, test in parts(splits):
        assert times[train].max() < times[validation].min()
        assert times[validation].max() < times[test].min()
    assert len(splits.development) + len(splits.test) == 200
    assert len(set(zip(times[splits.test], splits.test_blocks, strict=True))) == len(
        set(times[splits.test])
    )


def test_shares_are_of_all_rows_and_of_each_class():
    y = np.repeat([0, 1], [900, 100])
    split = SplitSpec(test=0.1, validation=0.3)
    one, same, other = (
        stratified_splits(y, np.arange(1000), split, folds=1, seed=s) for s in (0, 0, 1)
    )
    assert [np.bincount(y[part]).tolist() for part in parts(one)[0]] == [
        [540, 60],
        [270, 30],
        [90, 10],
    ]
    assert one.test.tolist() == same.test.tolist() != other.test.tolist()


def test_automatic_folds():
    assert fold_count(SplitSpec(), 9_000, 9_000, cross_validate=True) == 5
    assert fold_count(SplitSpec(), 10_000, 10_000, cross_validate=True) == 1
    assert fold_count(SplitSpec(), 9_000, 9_000, cross_validate=False) == 1
    assert fold_count(SplitSpec(), 9_000, 6, cross_validate=True) == 1
    assert fold_count(SplitSpec(folds=3), 50_000, 50_000, cross_validate=False) == 3
    with pytest.raises(InputError, match="folds is 30"):
        fold_count(SplitSpec(folds=30), 20, 20, cross_validate=True)


def test_equal_rows_stay_together(customers, load):
    doubled = pd.concat([customers, customers[:25]]).assign(id=range(65))
    dataset = load(doubled, target="churned").dataset
    assert not set(dataset.x[dataset.test, 1]) & set(dataset.x[dataset.development, 1])


def test_rare_classes_stay_in_training(customers, load):
    customers.loc[[4, 9], "churned"] = "maybe"
    loaded = load(customers)
    assert all({4, 9} <= set(fold.train) for fold in loaded.dataset.folds)
    assert "class 'maybe'" in loaded.notes[0]


def test_group_and_time_columns(customers, load):
    shops = np.arange(40) // 3
    dataset = load(customers.assign(shop=shops), target="churned", group="Shop").dataset
    assert not set(shops[dataset.test]) & set(shops[dataset.development])
    assert len(set(dataset.test_blocks)) == len(set(shops[dataset.test]))
    assert "shop" not in dataset.sources

    dataset = load(customers, time="joined").dataset
    assert customers.joined[dataset.development].max() < customers.joined[dataset.test].min()
    with pytest.raises(InputError, match=r"data\.time needs a date or a number"):
        load(customers, time="city")
    with pytest.raises(InputError, match="2 groups cannot be split"):
        load(customers.assign(shop=shops % 2), target="churned", group="shop")


def test_only_training_rows_shape_the_features(customers, load):
    customers["balance"] = customers.income
    before = load(customers, cross_validate=False)
    for rows in (before.dataset.test, before.dataset.folds[0].validation):
        changed = customers.copy()
        changed.loc[rows, ["city", "balance", "joined"]] = ["Oslo", "", "1990-01-01"]
        after = load(changed, cross_validate=False)
        assert after.schema == before.schema
        same = after.dataset.fingerprint == before.dataset.fingerprint
        assert same == (rows is before.dataset.test)


@pytest.mark.parametrize("keys", [{}, {"time": "joined"}, {"group": "age"}])
def test_the_rows_of_test_path_influence_nothing(keys, customers, load, tmp_path):
    path = tmp_path / "later.csv"
    customers[:10].to_csv(path, index=False)
    before = load(customers, test_path=path, **keys)
    later = customers[10:16].assign(
        age=list("123456"), city="Oslo", income="", churned=["YES", "no", "?", "gone", "no", "no"]
    )
    later.iloc[:, ::-1].to_csv(path, index=False, sep=";")
    after = load(customers, test_path=path, **keys)
    assert (after.schema, after.dataset.fingerprint) == (before.schema, before.dataset.fingerprint)
    assert after.dataset.test.tolist() == [40, 41, 42, 43]
    assert after.dataset.y[40:].tolist() == [1, 0, 0, 0]
    assert not keys or len(after.dataset.test_blocks) == 4
    assert any("1 test row of a class that no other row has" in note for note in after.notes)

    later.assign(age="old").to_csv(path, index=False)
    if "group" not in keys:
        with pytest.raises(InputError, match=r"later\.csv: Line 2 has 'old'"):
            load(customers, test_path=path, **keys)

"""New rows that are unlike training, and where predictions are written."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from regsearch.data.new_rows import read_new_rows, write_predictions
from regsearch.data.schema import Schema


def patients(rows, seed):
    generator = np.random.default_rng(seed)
    days = pd.to_timedelta(generator.integers(0, 300, rows), "D")
    return pd.DataFrame(
        {
            "city": generator.choice(["Łódź", "Gdańsk", "Kraków", "Radom"], rows),
            "smoker": generator.choice(["yes", "no"], rows),
            "discount": [f"{n}%" for n in generator.integers(0, 30, rows)],
            "fee": [f"${n}" for n in generator.integers(5, 900, rows)],
            "age": generator.integers(18, 70, rows),
            "income": generator.integers(0, 90_000, rows),
            "year": generator.integers(2019, 2022, rows),
            "seen": (pd.Timestamp("2021-01-01") + days).strftime("%Y-%m-%d"),
            "y": generator.normal(size=rows),
        }
    )


@pytest.fixture
def schema(load):
    return Schema.from_json(load(patients(200, 0)).schema.to_json())


def found(schema, rows):
    x, unlike = schema.read(rows)
    assert x.shape[0] == len(rows)
    return [(each.column, each.count, each.whole) for each in unlike]


def test_a_whole_column_is_told_from_an_odd_row(schema):
    new = patients(50, 1)
    assert found(schema, new) == found(schema, new[:0]) == []
    wrong = [
        ("smoker", new.smoker.str[0].str.upper()),
        ("smoker", pd.Series(["N"] * 50)),
        ("city", pd.Series([""] * 50)),
        ("age", new.age * np.nan),
        ("age", new.age * 12),
        ("fee", new.fee.str.replace("$", "€")),
        ("seen", pd.Series(["1970-01-01"] * 50)),
    ]
    for name, cells in wrong:
        assert found(schema, new.assign(**{name: cells})) == [(name, 50, True)]
        one = new.assign(**{name: new[name].astype(object).mask(new.index == 3, cells)})
        assert found(schema, one) == found(schema, one[3:4]) == [(name, 1, False)]
    assert found(schema, new.assign(income=new.income / 1000)) == [("income", 50, True)]
    assert found(schema, new.assign(discount=new.discount.str[:-1]))[0][::2] == ("discount", True)
    shares = new.discount.str[:-1].astype(float) / 100
    assert found(schema, new.assign(discount=shares)) == []


def test_later_dates_and_a_new_shop_are_only_counted(schema):
    new = patients(50, 1)
    new = new.assign(city="Opole", year=new.year + 9, seen=new.seen.str.replace("2021", "2030"))
    assert found(schema, new) == [(name, 50, False) for name in ("city", "year", "seen")]


def test_labels_garbled_in_either_file_are_noticed(schema, load, tmp_path):
    path, new = tmp_path / "new.csv", patients(50, 1)
    new.to_csv(path, index=False, encoding="cp1250")
    garbled = [("city", new.city.isin(["Łódź", "Gdańsk"]).sum(), True)]
    assert found(schema, read_new_rows(path, schema)) == garbled
    assert found(schema, read_new_rows(path, schema, encoding="cp1250")) == []

    schema = load(patients(200, 0).to_csv(index=False).encode("cp1250"), target="y").schema
    assert found(schema, new) == garbled
    assert "wrong encoding" in schema.read(new)[1][0].message


def test_texts_and_images_unlike_training(load, tmp_path):
    texts = pd.DataFrame({"text": [f"good film {i}" for i in range(40)], "y": ["a", "b"] * 20})
    schema = load(texts, text="text").schema
    assert found(schema, np.array(["dobry", ""] * 10)) == [("text", 20, True)]

    images = np.random.default_rng(0).random((40, 5, 5))
    for ours, theirs in ((1, 255), (255, 1)):
        np.savez(tmp_path / "a.npz", x_train=images * ours, y_train=np.arange(40) % 2)
        schema = load(None, "a.npz").schema
        assert found(schema, images * theirs) == [("x", 40, True)]


def test_a_blank_line_in_a_file_of_one_column_is_a_row(load, tmp_path):
    schema = load(patients(50, 0)[["age", "y"]]).schema
    (tmp_path / "new.csv").write_text("age\n\n30\n\n40\n\n")
    x = schema.encode(read_new_rows(tmp_path / "new.csv", schema))
    np.testing.assert_equal(x[:, 0], [np.nan, 30, np.nan, 40])


def test_a_sheet_saved_again_gives_the_same_rows_and_its_total(schema, tmp_path):
    new, said = patients(20, 1), []
    serial = (pd.to_datetime(new.seen) - pd.Timestamp("1899-12-30")).dt.days
    text = new.assign(seen=serial).to_csv(index=False).replace("\n", "\n   \n", 2)
    (tmp_path / "new.csv").write_text(
        f"{text}Razem,,,,{new.age.sum()},{new.income.sum()},,,\n", "utf-8"
    )
    x = schema.encode(read_new_rows(tmp_path / "new.csv", schema, say=said.append))
    np.testing.assert_array_equal(x[:-1], schema.encode(new))
    assert said == ["Predicted like any other row, line 24: about the sum of other rows ('Razem')."]


def test_a_format_1_schema_reads_rows_as_it_did():
    saved = {
        "format": 1,
        "kind": "table",
        "task": "regression",
        "target": "y",
        "spelling": {"missing": [], "match_case": False},
        "encoders": [
            {"name": "sold", "kind": "category", "levels": ["satildi", "satıldı"]},
            {"name": "price", "kind": "number", "lenient": True},
            {"name": "day", "kind": "date", "dayfirst": True, "offset": 12163},
        ],
    }
    rows = {"sold": ["SATILDI", "Satıldı"], "price": ["¥750", "%12"], "day": ["21-04-03"] * 2}
    schema = Schema.from_json(json.dumps(saved))
    for each in (schema, Schema.from_json(schema.to_json())):
        x, unlike = each.read(pd.DataFrame(rows))
        np.testing.assert_equal(x, [[1, 0, 750, 0], [0, 1, np.nan, 0]])
        assert not unlike
    assert found(schema, pd.DataFrame(rows).assign(sold="Y")) == [("sold", 2, False)]


def test_output_goes_through_a_link_into_a_pipe_or_to_standard_output(tmp_path, capsysbinary):
    frame, written = pd.DataFrame({"prediction": ["a"]}), b"prediction\na\n"
    (tmp_path / "link.csv").symlink_to("real.csv")
    for _ in ("dangling", "there"):
        write_predictions(frame, tmp_path / "link.csv")
        assert (tmp_path / "link.csv").is_symlink()
        assert (tmp_path / "real.csv").read_bytes() == written

    os.mkfifo(tmp_path / "pipe")
    with os.fdopen(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        write_predictions(frame, tmp_path / "pipe")
        assert pipe.read() == written and (tmp_path / "pipe").is_fifo()

    write_predictions(frame, Path("-"))
    assert capsysbinary.readouterr().out == written


SKEWED = np.random.default_rng(0).lognormal(8, 0.5, 200).round()


@pytest.mark.parametrize(
    ("name", "trained", "new", "whole"),
    [
        ("v", SKEWED, SKEWED / 12, True),
        ("v", [0, 0, "5%", "10%", "20%"], [0, 0, 5, 10, 20], True),
        ("v", np.repeat(np.arange(20, 70), 4), np.arange(20, 70) * 12, True),
        ("v", [0, 1], [1, 2], True),
        ("v", ["yes", "no"], ["Y", "no"], True),
        ("v", ["male", "female"], ["M"], True),
        ("v", np.arange(14, 27), np.arange(2, 10), False),
        ("v", ["Leeds", "York"], ["Hull"], False),
        ("v", ["2023Q1", "2023Q2", "2023Q3"], ["2024Q1", "2024Q2"], False),
        ("v", ["Jan", "Feb", "Mar"], ["Apr", "May"], False),
        ("v", np.arange(202301, 202313), [202401, 202402], False),
        ("week", np.arange(1, 11), np.arange(25, 30), False),
        ("store", np.arange(1, 21), [1001], False),
    ],
)
def test_another_unit_or_spelling_is_told_from_later_rows(name, trained, new, whole, load):
    frame = pd.DataFrame({name: np.resize(trained, 200), "other": SKEWED[::-1], "y": SKEWED})
    rows = frame[:50].assign(**{name: np.resize(new, 50)})
    assert [each[::2] for each in found(load(frame).schema, rows)] == [(name, whole)]


def test_true_and_false_for_a_column_of_0_and_1(column):
    rows = pd.DataFrame({"v": ["TRUE", "False"], "other": 7})
    assert column([0, 1])[1].schema.encode(rows)[:, 0].tolist() == [1, 0]

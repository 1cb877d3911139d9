import csv
import gzip

import numpy as np
import pandas as pd
import pytest

from regsearch.data.new_rows import read_new_rows, write_predictions
from regsearch.data.schema import Schema
from regsearch.errors import InputError

HEADER = "age,income,balance,joined,city\n"


@pytest.fixture
def encode(tmp_path):
    def encode(loaded, contents, encoding="utf-8"):
        (tmp_path / "new.csv").write_bytes(contents.encode(encoding))
        schema = Schema.from_json(loaded.schema.to_json())
        return schema.encode(read_new_rows(tmp_path / "new.csv", schema))

    return encode


def test_each_row_alone_is_read_as_in_training(customers, load, encode):
    customers["joined"] = pd.to_datetime(customers.joined).dt.strftime("%d/%m/%Y")
    customers["income"] = [f"{i % 9 + 1},{i:03}" for i in range(39)] + ["0,5"]
    customers["balance"] = customers.balance.str.replace(".", ",")
    loaded = load(customers.to_csv(index=False, sep=";").encode("cp1252"))
    for row in range(8):
        alone = customers.iloc[[row], 4::-1].rename(columns=str.upper).assign(extra="x")
        x = encode(loaded, alone.to_csv(index=False, sep=";"), "cp1252" if row % 2 else "utf-8")
        np.testing.assert_array_equal(x, loaded.dataset.x[[row]])


def test_typed_and_text_frames_agree(customers, load, tmp_path):
    customers["city"] = np.resize(["1", "2", "", "30"], 40)
    customers.insert(0, "member", np.resize(["true", "false", "false"], 40))
    loaded = load(customers, categorical="city")
    typed = pd.read_csv(tmp_path / "table.csv", parse_dates=["joined"])
    for frame in (customers, typed, typed.convert_dtypes(), typed.astype(object)):
        np.testing.assert_array_equal(loaded.schema.encode(frame), loaded.dataset.x)


def test_one_output_row_for_each_input_row(customers, load, encode):
    loaded = load(customers)
    x = encode(loaded, HEADER + "30,1,2,2024-01-01,Oslo\n,,,,\n\n31,1,2,2024-01-01,zürich\n")
    cities = x[:, [source == "city" for source in loaded.dataset.sources]]
    assert cities.sum(axis=1).tolist() == [0, 0, 1]
    assert encode(loaded, HEADER + ",,,,\n").shape == (1, x.shape[1])
    assert encode(loaded, HEADER).shape == (0, x.shape[1])


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("age,incme,balance,joined,city\n1,2,3,2024-01-01,x", "'income'.*Did you mean 'incme'"),
        (HEADER + "old,2,3,2024-01-01,x", "Line 2 has 'old' in column 'age'"),
        (HEADER + '1,"2,500",3,2024-01-01,x', "decimals or thousands"),
        (HEADER + "1,2,3,03/04/2024,x", "must hold dates"),
    ],
)
def test_new_rows_are_never_guessed_at(contents, message, customers, load, encode):
    with pytest.raises(InputError, match=message):
        encode(load(customers), contents)


def test_files_without_a_header(customers, load, encode):
    moved = customers.iloc[:, ::-1]
    loaded = load(moved.to_csv(index=False, header=False), header=0, target="column 1")
    for frame in (moved, moved.iloc[:, 1:]):
        x = encode(loaded, frame.to_csv(index=False, header=False))
        np.testing.assert_array_equal(x, loaded.dataset.x)
    # A column that is empty in these rows still holds its place.
    x = encode(loaded, moved.iloc[[3], 1:].to_csv(index=False, header=False))
    np.testing.assert_array_equal(x, loaded.dataset.x[[3]])


def test_kept_columns_come_back_as_written(customers, load, tmp_path):
    (tmp_path / "new.csv").write_text("id,note," + HEADER + "007,NA,30,1.50,,,\n")
    rows = read_new_rows(tmp_path / "new.csv", load(customers).schema)
    write_predictions(rows[["id", "note", "income"]], tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "id,note,income\n007,NA,1.50\n"


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    texts = ["=1+1", "@SUM(A1)", "-2+3", "\tx", "-1.5", 'say "é", twice\n', "a;=1", None]
    frame = pd.DataFrame({"=name": texts, "prediction": np.float32(-0.1), "ok": True})
    write_predictions(frame, tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=name", "prediction", "ok"]
    assert [row[0] for row in rows] == [*(f"'{text}" for text in texts[:4]), *texts[4:7], ""]
    assert {tuple(row[1:]) for row in rows} == {("-0.1", "True")}


def test_other_output_formats(tmp_path):
    frame = pd.DataFrame({"id": ["=a", "b"], "prediction": [1.5, -2.0]})
    write_predictions(frame, tmp_path / "out.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), frame)
    write_predictions(frame, tmp_path / "out.tsv.gz")
    assert gzip.decompress((tmp_path / "out.tsv.gz").read_bytes()).endswith(b"b\t-2\n")
    with pytest.raises(InputError, match="could not be written"):
        write_predictions(frame, tmp_path / "out.parquet" / "out.csv")


@pytest.mark.parametrize(("text", "message"), [('{"format": 9}', "format 9"), ("{", "damaged")])
def test_a_schema_that_cannot_be_used(text, message):
    with pytest.raises(InputError, match=message):
        Schema.from_json(text)


@pytest.mark.parametrize("last", ["average,3,5", "Very good indeed,,"])
def test_a_last_row_with_a_known_label_is_no_total_or_footnote(load, encode, last):
    ratings = np.resize(["poor", "average", "very good indeed"], 42)
    frame = pd.DataFrame({"rating": ratings, "a": np.arange(42) % 5, "b": np.arange(42) % 7})
    loaded = load(frame.assign(y=np.resize(["yes", "no"], 42)))
    start = "rating,a,b\npoor,1,2\npoor,2,1\n"
    assert len(encode(loaded, f"{start}{last}\n")) == 3
    assert len(encode(loaded, f"{start}Total,3,3\n")) == 3
    assert len(encode(loaded, f"{start}Rio de Janeiro,,\n")) == 3
    assert len(encode(loaded, f"{start}Source: our records,,\n")) == 2


def test_text_with_no_label_yet_is_no_footnote(load, encode):
    texts = [f"film {number} was {word}" for number in range(20) for word in ("good", "bad")]
    loaded = load(pd.DataFrame({"text": texts, "y": ["yes", "no"] * 20}), text="text")
    x = encode(loaded, "text,y\ngood,\nbad,\nit was very good,\n")
    assert x.sum(axis=1).tolist() == [1, 1, 2]


def test_a_class_called_na_is_one_in_the_test_file_too(load, tmp_path):
    frame = pd.DataFrame({"a": np.arange(40) * 1.5, "region": ["EU", "NA"] * 20})
    (tmp_path / "later.csv").write_text("a,region\n1.7,NA\n2.5,EU\n3.5,NA\n4.7,?\n")
    dataset = load(frame, categorical="region", test_path=tmp_path / "later.csv").dataset
    assert [dataset.classes[y] for y in dataset.y[dataset.test]] == ["NA", "EU", "NA"]


@pytest.mark.parametrize(
    ("written", "again"),
    [
        (["0.50", "1.50", "2.25"], [0.5, 1.5, 2.25]),
        (["0.5", "1.5", "2.25"], ["0,5", "1,50", "2,25"]),
        (["True", "False", "False"], [1, 0, 0]),
        (["1.10", "1.1", "1.1"], ["1.10", "1.1", "1.1"]),
    ],
)
def test_labels_that_another_program_wrote_again_match_by_value(column, written, again):
    x, loaded = column(written, categorical="v")
    assert x[0].tolist() != x[1].tolist()
    new = loaded.schema.encode(pd.DataFrame({"v": again, "other": 7}))
    np.testing.assert_array_equal(new[:, :-1], x)


def test_a_first_row_of_missing_values_is_no_row_of_units(load, encode):
    rows = "a,b,y\nwithheld,withheld,no\n" + "".join(
        f"{i % 7}.5,{i % 5}.5,{('yes', 'no')[i % 2]}\n" for i in range(39)
    )
    loaded = load(rows, target="y", missing="withheld")
    assert len(loaded.dataset.y) == len(encode(loaded, rows)) == 40

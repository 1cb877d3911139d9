"""A table saved in any of the usual ways gives the same dataset as the clean one."""

import csv
import gzip
import io

import numpy as np
import pandas as pd
import pytest

from regsearch.data import limits
from regsearch.errors import InputError


def text(frame, **options):
    return frame.to_csv(**{"index": False} | options)


def with_line(frame, position, line):
    lines = text(frame).splitlines()
    return "\n".join([*lines[:position], line, *lines[position:]]) + "\n"


def commas(frame):
    return frame.assign(**{n: frame[n].str.replace(".", ",") for n in ("income", "balance")})


def dates(frame, form):
    return frame.assign(joined=pd.to_datetime(frame.joined).dt.strftime(form))


SAVED = {
    "semicolons": lambda f: text(f, sep=";"),
    "tabs": lambda f: text(f, sep="\t"),
    "bars": lambda f: text(f, sep="|"),
    "spaces": lambda f: text(f.replace("", "NA"), sep=" "),
    "space after comma": lambda f: text(f, quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "decimal commas": lambda f: text(commas(f), sep=";"),
    "quoted decimal commas": lambda f: text(commas(f)),
    "thousands": lambda f: text(f.assign(income=f.income.astype(float).map("{:,.2f}".format))),
    "bom": lambda f: text(f).encode("utf-8-sig"),
    "utf-16": lambda f: text(f, sep="\t").encode("utf-16"),
    "cp1252": lambda f: text(f).encode("cp1252"),
    "crlf": lambda f: text(f, lineterminator="\r\n"),
    "cr": lambda f: text(f, lineterminator="\r"),
    "nul": lambda f: text(f).replace("York", "York\0"),
    "title": lambda f: "Customers who churned,,,,,\n\n" + text(f),
    "export details": lambda f: "Target,churned\nRows,40\n" + text(f),
    "sep line": lambda f: "sep=;\n" + text(f, sep=";"),
    "two header rows": lambda f: "person,,money,,,outcome\n" + text(f),
    "units row": lambda f: with_line(f, 1, "years,EUR,EUR,,,"),
    "empty rows": lambda f: with_line(f, 5, "\n,,,,,\n  ") + ",,,,,\n,,,,,\n",
    "empty columns": lambda f: "".join(f",{line},,\n" for line in text(f).splitlines()),
    "stray commas": lambda f: text(f, sep=";").replace("\n", ";;,,\n", 3).replace("o\n", "o;;\n"),
    "second header": lambda f: with_line(f, 20, "\nSouth region,,,,,\n" + ",".join(f.columns)),
    "footer": lambda f: text(f) + "\nSource: our own records\n",
    "total": lambda f: text(f) + "Total,1800000,12,,,yes\n",
    "code fence": lambda f: f"```csv\n{text(f)}```\n",
    "padded names": lambda f: text(f.rename(columns=lambda name: f" {name.upper()} ")),
    "padded labels": lambda f: text(f).replace("yes\n", "YES  \n", 3).replace("New", " new", 2),
    "typed labels": lambda f: text(f).replace("York", "York.", 1).replace("New", "Ｎｅｗ", 2),
    "question marks": lambda f: text(f.replace("", "?")),
    "spreadsheet errors": lambda f: text(f.replace("", "#DIV/0!")),
    "index": lambda f: f.to_csv(),
    "row names": lambda f: f.to_csv(index_label=False, quoting=csv.QUOTE_ALL),
    "counter": lambda f: text(f.assign(instant=range(1, 41))),
    "number id": lambda f: text(f.assign(CustomerId=np.arange(40) * 37 % 41 + 5000)),
    "text id": lambda f: text(f.assign(code=[f"C{i}" for i in range(40)])),
    "line break": lambda f: text(f.replace("New York", "New\nYork")),
    "day first": lambda f: text(dates(f, "%d/%m/%Y")),
    "month first": lambda f: text(dates(f, "%m/%d/%y")),
    "dotted dates": lambda f: text(dates(f, "%d.%m.%Y")),
    "month names": lambda f: text(dates(f, "%b %d, %Y")),
}


@pytest.mark.parametrize("way", SAVED)
def test_saved_another_way(way, customers, load):
    assert load(SAVED[way](customers)).dataset.fingerprint == load(customers).dataset.fingerprint


def test_other_formats(customers, load, tmp_path):
    typed = pd.read_csv(io.StringIO(text(customers)), parse_dates=["joined"])
    typed.astype({"city": "category"}).to_parquet(tmp_path / "t.parquet")
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"About": ["Our customers"]}).to_excel(book, sheet_name="Notes")
        typed.to_excel(book, sheet_name="Rows", index=False, startrow=2, startcol=1)
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(text(customers).encode()))
    clean = load(customers).dataset.fingerprint
    for name in ("t.parquet", "t.xlsx", "t.csv.gz"):
        assert load(None, name).dataset.fingerprint == clean
    assert load(None, "t.xlsx", sheet=2).dataset.fingerprint == clean
    with pytest.raises(InputError, match="The sheets are 'Notes', 'Rows'"):
        load(None, "t.xlsx", sheet="Data")


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("utf-8", ["größe", "café", "thé", "naïve"]),
        ("utf-8", ["m²", "a", "b", "c"]),
        ("utf-8", ["价格", "好", "坏", "中"]),
        ("cp1252", ["Größe", "München", "Köln", "Düsseldorf"]),
        ("cp1252", ["año", "España", "São Paulo", "Málaga"]),
        ("cp1252", ["Temperature (°C)", "a", "b", "c"]),
        ("cp1251", ["город", "Москва", "Казань", "Новосибирск"]),
        ("gbk", ["城市名称", "北京市", "上海市", "广州市"]),
        ("cp932", ["都市の名前", "とうきょう", "おおさか", "サッポロ"]),
    ],
)
def test_names_survive_their_encoding(encoding, words, customers, load):
    frame = customers.drop(columns="city").assign(**{words[0]: np.resize(words[1:], 40)})
    loaded = load(text(frame).encode(encoding), target=words[0])
    assert sorted(loaded.schema.classes) == sorted(words[1:])


def test_keys_settle_the_layout(customers, load):
    clean = load(customers).dataset.fingerprint
    for contents, keys in [
        (text(customers, sep="~"), {"separator": "~"}),
        (text(customers).encode("mac-roman"), {"encoding": "mac-roman"}),
        (text(customers, header=False), {"header": 0, "target": "column 6"}),
        ("a,b,c,d,e,churned\n" + text(customers), {"header": 2}),
        (with_line(customers, 7, "1,2,3,4,5,6,7,8"), {"skip_lines": [8]}),
    ]:
        assert load(contents, **keys).dataset.fingerprint == clean


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (lambda f: "", "There are no rows"),
        (lambda f: text(f[:0]), "no rows under the header"),
        (lambda f: text(f, header=False), "data.header"),
        (lambda f: text(f).replace("churned", "churn"), "Did you mean 'churn'"),
        (lambda f: text(f).replace("city", "churned"), "Two columns are named"),
        (lambda f: with_line(f, 7, "1,2,5,3,2023-01-01,Bern,no"), "Line 8 has 7 cells"),
        (lambda f: with_line(f, 7, '1,2,3,2023-01-01,Bern,"no'), "Line 8 opens a quote"),
        (
            lambda f: "\n" + with_line(f, 7, "\n1,14.6 9,3,2023-01-01,Bern,no"),
            "Line 10 has '14.6 9'",
        ),
        (lambda f: b"PK\x03\x04" + text(f).encode(), "real suffix"),
        (lambda f: None, "does not exist"),
    ],
)
def test_faults_are_named(saved, message, customers, load):
    with pytest.raises(InputError, match=message):
        load(saved(customers))


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.npz", "t.csv.gz", "t.json"])
def test_a_file_that_is_not_what_its_suffix_says(name, load):
    with pytest.raises(InputError, match=name):
        load("a,churned\n1,2\n", name)


def test_what_is_left_out_is_said(customers, load):
    saved = "Report\n" + with_line(customers, 9, "30,1.5") + "Total,1800000,,,,\n\nSource: us\n"
    notes = "\n".join(load(saved).notes)
    for said in ("header is line 2", "line 44: about the sum", "line 46: a title", "fewer cells"):
        assert said in notes


def test_too_much_for_memory(customers, load, monkeypatch):
    monkeypatch.setattr(limits, "memory", lambda: 100_000)
    with pytest.raises(InputError, match="most that can be read"):
        load(gzip.compress(b"1,2\n" * 10_000), "t.csv.gz")
    frame = pd.DataFrame(
        {"shop": [f"s{i % 90}" for i in range(900)], "y": [*"aabbabb"] * 128 + [*"abab"]}
    )
    with pytest.raises(InputError, match=r"900 rows of 90 features.*'shop'"):
        load(frame)

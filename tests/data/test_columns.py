"""What the cells of one column are taken to mean."""

import numpy as np
import pandas as pd
import pytest

from regsearch.errors import InputError

MANY = [f"{i * 1.5 + 2}" for i in range(30)]


def kind(loaded):
    return next(reading.read_as for reading in loaded.columns if reading.name == "v")


def said(loaded):
    return "\n".join(loaded.notes)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234.5", "7", "12,34,567"], [1234.5, 7, 1234567]),
        (["1.234,5", "7", "1.000"], [1234.5, 7, 1000]),
        (["1\xa0234,5", "2 000", "0,25"], [1234.5, 2000, 0.25]),
        (["1'234.5", "+3", "1E3", ".5"], [1234.5, 3, 1000, 0.5]),
        (["$1,200.00", "-$5", "($3.50)", "4 USD"], [1200, -5, -3.5, 4]),
        (["−2", "3-", "４.５", '="12"'], [-2, -3, 4.5, 12]),
        (["12%", "7.5 %"], [0.12, 0.075]),
        (["1,234", "12,500", "7"], [1234, 12500, 7]),
        (["1.234", "12.500"], [1.234, 12.5]),
        ([f"{i} kg" for i in range(5, 20)], range(5, 20)),
        (["2", "NA", "n/a", "None", "-", "#N/A", "NULL", "inf", "5"], [2, *[np.nan] * 7, 5]),
    ],
)
def test_numbers(cells, values, column):
    np.testing.assert_allclose(column(cells)[0][:, 0], values, rtol=1e-6)


@pytest.mark.parametrize("cells", [["1.234", "2.500"], ["1,234", "2,500"]])
def test_decimals_or_thousands(cells, column):
    with pytest.raises(InputError, match=r"Line 2 has '1.234'.*data\.decimal"):
        column(cells, separator=";")
    mark, other = cells[0][1], ".,".replace(cells[0][1], "")
    assert column(cells, separator=";", decimal=mark)[0][1, 0] == 2.5
    assert column(cells, separator=";", decimal=other)[0][1, 0] == 2500


def test_other_columns_settle_the_mark(load):
    rows = "".join(f"{i % 9 + 1}.500;{i},5;{'ab'[i % 2]}\n" for i in range(30))
    loaded = load("v;w;churned\n" + rows)
    assert loaded.dataset.x[0].tolist() == [1500, 0.5]
    assert "data.decimal" in said(loaded)


@pytest.mark.parametrize(
    "cells",
    [
        [*MANY, "about 3"],
        [*MANY[:20], *["withheld"] * 20],
        [*MANY, "<0.1", "<0.2", "<0.5", ">90", ">95"],
        [*MANY[:20], *(cell.replace(".", ",") for cell in MANY[:20])],
        [*["1", "2", "3"] * 13, "3x"],
    ],
)
def test_numbers_with_mistakes_never_become_categories(cells, column):
    with pytest.raises(InputError, match=r"Line \d+ has .* in column 'v'.*data\.missing"):
        column(cells)
    assert kind(column(cells, numeric="v")[1]) == "number"
    assert kind(column(cells, categorical="v")[1]) in ("category", "left out")


def test_more_spellings_of_missing(column):
    features, _ = column(["3.5", "-200", "withheld", "-200.0", "4"], missing=[-200, "Withheld"])
    np.testing.assert_equal(features[:, 0], [3.5, np.nan, np.nan, np.nan, 4])
    assert features[:, 1].tolist() == [0, 1, 1, 1, 0]


def test_doubtful_labels_and_numbers_are_pointed_out(column):
    assert "read as labels" in said(column(["1", "2", "3", "4+"])[1])
    assert "serial dates" in said(column(["44978", "45102"])[1])
    assert "leading zeros" in said(column(["01234", "90210"])[1])


def test_float32_keeps_differences_and_stays_finite(column):
    features, _ = column([str(1_700_000_000 + 3 * i) for i in range(40)])
    assert set(np.diff(features[:, 0])) == {3}
    for cells in (["1e300", "-1e308", "1e308"], ["1e-60", "2e-60", "3e-60"], [*MANY, "1e99"]):
        features, _ = column(cells)
        assert np.isfinite(features[:, 0] ** 2).all()
        assert len(set(features[:, 0])) == len(cells)
    assert "reaches 1e+99" in said(column([*MANY, *MANY, "1e99"])[1])


def test_categories(column):
    features, loaded = column(["None", "Red", " red", "", "NA", "blue"])
    assert loaded.schema.encoders[0].levels == ("", "blue", "none", "red")
    assert features.argmax(axis=1).tolist() == [2, 3, 3, 0, 0, 1]
    assert not loaded.dataset.numeric[:4].any()
    assert "data.match_case" in said(loaded)
    assert column(["a", "A", "b"], match_case=True)[0].shape[1] == 3
    assert column(["on", "on", "off"])[0].tolist() == [[0], [0], [1]]


def test_thousands_of_labels_are_capped(column):
    features, loaded = column([f"shop {i % 1500}" for i in range(7500)], max_categories=20)
    assert features.shape[1] == 20
    assert "data.max_categories" in said(loaded)


@pytest.mark.parametrize(
    ("cells", "why"), [(["7"], "constant"), (["x"], "constant"), ([""], "empty")]
)
def test_columns_with_nothing_in_them(cells, why, column):
    assert f"Left out 'v': {why}" in said(column(cells)[1])


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-01-31", "2024-02-01 12:00"],
        ["2024-01-31T01:00:00+01:00", "2024-02-01T12:00:00Z"],
        ["2024/1/31", "2024/2/1 12:00:00"],
        ["31/01/2024", "01/02/2024 12.00.00"],
        ["1/31/24 12:00 AM", "2/1/24 12:00 PM"],
        ["31-Jan-24", "1 February 2024 12:00"],
        ["2024年1月31日", "2024-02-01 12:00"],
    ],
)
def test_dates(cells, column):
    features, loaded = column(cells)
    assert features[:, 0].tolist() == [0, 1.5]
    assert loaded.schema.encoders[0].offset == (pd.Timestamp("2024-01-31") - pd.Timestamp(0)).days


def test_day_or_month_first(column):
    cells = ["01/02/2024", "01/03/2024"]
    with pytest.raises(InputError, match=r"Line 2 has '01/02/2024'.*data\.dayfirst"):
        column(cells)
    assert column(cells, dayfirst=True)[0][1, 0] == 29
    assert column(cells, dayfirst=False)[0][1, 0] == 1
    with pytest.raises(InputError, match="otherwise holds dates"):
        column(["13/01/2024", "14/01/2024", "15/01/2024", "01/16/2024"])


def test_times_of_day(column):
    assert column(["06:00", "18.00.00", "12:00 AM"])[0][:, 0].tolist() == [0.25, 0.75, 0]


@pytest.mark.parametrize("cells", [["may", "june"], ["1.2.3", "1.10.0"], ["10-19", "20-29", "5-9"]])
def test_labels_that_resemble_dates(cells, column):
    assert kind(column(cells)[1]) == "category"

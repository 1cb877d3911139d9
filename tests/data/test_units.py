"""Numbers with units, case in other alphabets, two-digit years and rows of totals."""

import numpy as np
import pandas as pd
import pytest

from regsearch.errors import InputError

SIZES = np.arange(5, 45) * 7
DAYS = pd.date_range("2021-03-01", periods=60, freq="5D")


@pytest.mark.parametrize(
    "form",
    [
        *("{} 000,00 zł", "{} 000,- Kč", "PLN {} 000", "Rs. {},000", "₺{}.000,00", "{}000kg"),
        *("{}000 m2", "{}000 l/100km", "${}000/hr", "{}000 кг", "{}000円", "{}000 (net)"),
        *("{}000 m3/h", "{}000 g CO2/km", "ر.س {}000"),
    ],
)
@pytest.mark.parametrize("distinct", [4, 40])
def test_numbers_whatever_the_unit(form, distinct, column):
    x, loaded = column([form.format(size) for size in SIZES[:distinct]])
    assert x[:, 0].tolist() == (SIZES[:distinct] * 1000).tolist()
    new = loaded.schema.encode(pd.DataFrame({"v": [form.format(999), "12"], "other": 7}))
    assert new[:, 0].tolist() == [999_000, 12]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["%12", "% 7,5", "-%3"], [0.12, 0.075, -0.03]),
        (["12%", "0.2", "35%", "0"], [0.12, 0.2, 0.35, 0]),
        (["$5", "7", "9 USD"], [5, 7, 9]),
        ([f"R {n},50" for n in SIZES], SIZES + 0.5),
        ([f"ca. {n} m²" for n in SIZES], SIZES),
        (["1 day", "2 days", "30 DAYS"], [1, 2, 30]),
        ([f"from ${n}" for n in SIZES], SIZES),
        (["4.5 out of 5 stars", "3 out of 5 stars", "1 out of 5 stars"], [4.5, 3, 1]),
        (["1 Jahr", "2 Jahre", "30 Jahre"], [1, 2, 30]),
        (["٤٢", "۱۲٫۵", "७"], [42, 12.5, 7]),
        ([" bhp", "0", "null bhp", *(f"{n} bhp" for n in SIZES)], [np.nan, 0, np.nan, *SIZES]),
    ],
)
def test_one_unit_written_in_several_ways(cells, values, column):
    np.testing.assert_allclose(column(cells)[0][:, 0], values, rtol=1e-6)


@pytest.mark.parametrize(
    "cells",
    [
        ["12%", "12", "30%"],
        ["$5", "¥750"],
        ["5 zł", "7 EUR", "9 zł"],
        ["5%", "$10"],
        [f"{i} {'Tage' if i % 4 else 'Wochen'}" for i in range(2, 42)],
        [f"{i} days 00:00:00" if i else "1 day" for i in range(40)],
        [f"{i}.5 {'Lakh' if i % 3 else 'Cr'}" for i in range(40)],
        ["250 g", "500 g", "1 kg", "2 kg"],
        [f"{i} {'kg' if i % 2 else 'lb'}" for i in range(1, 16)],
        [f"{i}{' kg' if i % 2 else ''}" for i in range(1, 41)],
        [f"{i // 9 + 1}h {i + 1}m" if i % 5 else f"{i + 1}m" for i in range(40)],
        [f"{i + 1}{'M' if i % 3 else 'k'}" for i in range(40)],
        [f"{5 + i % 2}'{i // 2}\"" if i else "6'" for i in range(24)],
    ],
)
def test_several_units_are_refused_with_a_line_of_each(cells, column):
    with pytest.raises(InputError, match=r"'v'.* one unit: line \d+ has .* and line \d+ has"):
        column(cells)
    column(cells, categorical="v")


@pytest.mark.parametrize(
    "cells",
    [
        [f"store {i}" for i in range(14)],
        [f"{2015 + i // 4}Q{i % 4 + 1}" for i in range(14)],
        [f"{5 * i}-{5 * i + 4} years" for i in range(14)],
        [f"Zone {i}" for i in range(14)],
        [f"{i // 4 + 1}{'ABCD'[i % 4]}" for i in range(16)],
        ["2D", "3D", "4D"],
        ["36 months", "60 months"],
        ["1Story", "2Story", "1.5Fin", "SLvl"],
        ["7a", "7b", "8a", "8b"],
        ["2XL", "3XL", "4XL"],
        ["1 May", "9 May", "23 May"],
        ["5Б", "6Б", "5Г", "6Г"],
        [f"Line {i}B" for i in range(1, 15)],
        [f"Sector {i // 4}.{i % 4}" for i in range(16)],
        [f"{i}. sınıf" for i in range(1, 13)],
        ["9th", "10th", "11th", "12th"],
        ["1st floor", "2nd floor", "3rd floor", *(f"{i}th floor" for i in range(4, 15))],
        [f"{size}{cut}" for size in range(36, 46, 2) for cut in "RLS"],
        [f"{1011 + i} {'AB' if i % 2 else 'CD'}" for i in range(14)],
        [f"{size} {kind}" for size in (1.2, 1.4, 1.6, 2.0) for kind in ("TDI", "TSI", "MPI")],
        [f"{hour} {half}" for hour in range(1, 8) for half in ("am", "pm")],
        [f"RM{i}" for i in range(1, 15)],
        [f"Paris {i}e" for i in range(2, 16)],
        ["< 1 year", "1 year", *(f"{i} years" for i in range(2, 10)), "10+ years"],
    ],
)
def test_names_with_a_number_in_them_stay_labels(cells, column):
    assert column(cells * 4)[1].schema.encoders[0].kind == "category"


def test_ticket_numbers_are_an_id(column):
    cells = [
        f"{'' if i % 4 else ('PC ', 'A/5 ', 'SOTON ')[i % 3]}{1000 + 37 * i}" for i in range(60)
    ]
    assert column(cells)[0].shape[1] == 0


def test_a_target_with_a_unit_is_a_quantity(load):
    prices = np.resize([250, 300, 450, 650], 40)
    dataset = load(pd.DataFrame({"x": SIZES, "y": [f"{p} 000,00 zł" for p in prices]})).dataset
    assert (dataset.task, dataset.y.tolist()) == ("regression", (prices * 1000).tolist())


@pytest.mark.parametrize(
    ("usual", "capitals"),
    [
        (["Satıldı", "Bekliyor", "İade"], ["SATILDI", "BEKLİYOR", "İADE"]),
        (["Αθήνα", "Βόλος", "Πάτρα"], ["ΑΘΗΝΑ", "ΒΟΛΟΣ", "ΠΑΤΡΑ"]),
    ],
)
def test_case_is_ignored_in_every_alphabet(usual, capitals, load, column):
    frame = pd.DataFrame({"x": SIZES[:36], usual[0]: (usual * 2 + capitals) * 4})
    assert sorted(load(frame, target=capitals[0]).schema.classes) == sorted(usual)
    assert len(load(frame, match_case=True).schema.classes) == 6

    x, loaded = column(usual)
    new, unlike = loaded.schema.read(pd.DataFrame({"v": capitals, "other": 10}))
    assert new[:, :3].tolist() == x.tolist() and not unlike

    texts = pd.DataFrame({"text": [f"{usual[i % 3]} {i}" for i in range(40)], "y": ["a", "b"] * 20})
    schema = load(texts, text="text").schema
    assert (schema.encode(np.array(capitals)) != schema.encode(np.array(usual))).nnz == 0


@pytest.mark.parametrize("form", ["%y-%m-%d", "%d-%m-%y", "%y/%m/%d", "%d.%m.%y"])
def test_every_day_of_a_month_shows_where_the_year_is(form, column):
    x, loaded = column(DAYS.strftime(form))
    assert x[:, 0].tolist() == list(range(0, 300, 5))
    alone = pd.DataFrame({"v": [DAYS[7].strftime(form)], "other": 7})
    assert loaded.schema.encode(alone)[0, 0] == 35


def test_a_year_that_could_be_at_either_end_is_never_guessed(column):
    cells = ["21-04-03", "22-05-04", "21-04-09"]
    with pytest.raises(InputError, match=r"'21-04-03'.*data\.yearfirst"):
        column(cells)
    assert column(cells, yearfirst=True)[0][2, 0] == 6
    assert column(cells, dayfirst=True)[0][2, 0] == 2192
    for form in ("%Y-%m-%d", "%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y"):
        schema = column(DAYS.strftime(form))[1].schema
        with pytest.raises(InputError, match=r"'21-04-03'.*one way only"):
            schema.encode(pd.DataFrame({"v": ["21-04-03"], "other": 7}))


@pytest.mark.parametrize("form", ["%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y"])
def test_new_dates_in_another_form_are_read_if_the_column_shows_it(form, column):
    x, loaded = column(DAYS.strftime("%Y-%m-%d"))
    new = loaded.schema.encode(pd.DataFrame({"v": DAYS.strftime(form), "other": 7}))
    np.testing.assert_array_equal(new[:, :-1], x)


@pytest.fixture
def regions():
    generator = np.random.default_rng(0)
    people = generator.integers(1_000, 90_000, 40)
    return pd.DataFrame(
        {
            "region": [f"r{i}" for i in range(40)],
            "people": people,
            "rate": generator.random(40).round(2),
            "cases": people // generator.integers(50, 90, 40),
        }
    )


def summed(frame, word, how="sum", factor=1.0):
    row = {name: round(frame[name].agg(how) * factor) for name in ("people", "cases")}
    return pd.DataFrame([{"region": word, "rate": round(frame.rate.mean(), 3)} | row])


@pytest.mark.parametrize(
    "arranged",
    [
        lambda f: [summed(f, "Cały kraj"), f],
        lambda f: [f[:17], summed(f, "전국", factor=1.02), f[17:]],
        lambda f: [f, summed(f, "").assign(people=None, rate=None)],
        lambda f: [f, summed(f, "Toplam"), summed(f, "Ortalama", "mean")],
        lambda f: [f[:15], summed(f[:15], "Nord"), f[15:], summed(f[15:], "Sud"), summed(f, "Tot")],
        lambda f: [summed(f, "All"), summed(f[:9], "A"), f[:9], summed(f[9:], "B"), f[9:]],
        lambda f: [summed(f, "Gesamt"), f, summed(f, "Insgesamt")],
        lambda f: [f[:1], summed(f[:1], "A"), f[1:], summed(f[1:], "B"), summed(f, "All")],
        lambda f: [f, summed(f, "Total", factor=1.5)],
        lambda f: [f, f.iloc[:, 1:].describe().round(3).rename_axis("region").reset_index()],
    ],
)
def test_totals_are_left_out_wherever_they_stand(arranged, regions, load):
    loaded = load(pd.concat(arranged(regions))[regions.columns])
    assert loaded.dataset.fingerprint == load(regions).dataset.fingerprint
    assert any("of other rows" in note for note in loaded.notes)


@pytest.mark.parametrize("seed", range(10))
def test_ordinary_rows_are_no_totals(seed, load):
    generator = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "name": [chr(97 + i % 26) * (2 + i // 26) for i in range(40)],
            "rare": generator.poisson(0.2, 40),
            "signed": generator.normal(size=40).round(1),
            **{f"step{i}": generator.integers(-5, 6, 40) for i in range(10)},
            "small": generator.integers(1, 9, 40),
            "y": generator.lognormal(0, 2, 40).round(2),
        }
    )
    assert len(load(frame).dataset.y) == 40


def test_a_total_in_the_last_of_many_columns_and_how_to_keep_it(regions, load):
    rates = {f"rate{i}": regions.rate.sample(frac=1, random_state=i).to_numpy() for i in range(20)}
    frame = pd.DataFrame({"region": regions.region, **rates, "people": regions.people})
    frame.loc[40, ["region", "people"]] = "Razem", regions.people.sum()
    frame["y"] = np.resize(["a", "b"], 41)
    assert len(load(frame).dataset.y) == 40
    assert len(load(frame, keep_totals=True).dataset.y) == 41


def test_the_middle_of_a_designed_experiment_is_no_mean(load):
    corners = [[a, b, c] for a in (10, 20) for b in (1, 3) for c in (100, 200)]
    frame = pd.DataFrame([*corners, *corners, [15, 2, 150]]).add_prefix("x")
    frame = frame.assign(run=list("abcdefghijklmnopq"), y=np.resize(["good", "bad"], 17))
    assert len(load(frame).dataset.y) == 17


def test_a_few_terms_as_a_target_are_classes(load):
    terms = ["12 months", "24 months", "36 months"]
    loaded = load(pd.DataFrame({"x": SIZES, "y": np.resize(terms, 40)}))
    assert list(loaded.schema.classes) == terms and "data.task" in loaded.notes[0]

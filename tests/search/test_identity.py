"""What a study may not change between runs. Nothing is trained."""

import json

import numpy as np
import pandas as pd
import pytest

from regsearch.data.load import load_data
from regsearch.errors import InputError
from regsearch.results.checkpoint import pack
from regsearch.results.folder import StudyFolder
from regsearch.search.identity import claim
from regsearch.search.plan import Plan
from regsearch.spec.load import load_runner, load_study
from regsearch.training.messages import Description
from tests.search.test_sampling import finish, ledger_of

SEARCH = {"dropout": {"low": 0, "high": 0.5}}


def table():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "height": rng.normal(170, 9, 80).round(1),
            "weight": rng.normal(70, 9, 80).round(1),
            "city": rng.choice(["bern", "oslo", "rome"], 80),
            "load": [f"{load:.2f} kg" for load in rng.uniform(1, 9, 80)],
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 9, 80), "D"),
            "y": rng.choice(["no", "yes"], 80),
        }
    )


def plan_of(path, frame=None, batches=None, **data):
    if frame is None:
        data, model = {"class_path": "nowhere.Data"}, {"class_path": "nowhere.Model"}
    else:
        frame.to_csv(path / "rows.csv", index=False)
        data, model = (
            {"path": path / "rows.csv", "target": "y"} | data,
            {"class_path": "regsearch.MLP"},
        )
    spec = load_study({"data": data, "model": model, "search": SEARCH, "train": {"max_epochs": 1}})
    loaded = None if frame is None else load_data(spec.data, seed=0, cross_validate=False)
    description = Description("other", spec.search, 1, True, batches=batches or {})
    return Plan(spec, load_runner(None), StudyFolder(path / "study"), loaded, description)


def begin(plan, *, format_1=False):
    """Leave a study with one scored trial."""
    study_id, folder = claim(plan, None, say=print), plan.folder
    ledger = ledger_of(folder.path, SEARCH)
    finish(ledger, *ledger.ask(1))
    ledger.file.path.rename(folder.journal)
    if format_1:
        identity = folder.read_identity()
        kept = {key: identity[key] for key in ("id", "study", "fixed")}
        folder.identity.write_text(json.dumps({"format": 1} | kept))
        schema = plan.data.schema.to_json() if plan.data else None
        folder.best.write_bytes(pack({}, kind="mlp", hparams={}, params={}, schema=schema))
    return study_id


CHANGES = {
    "changed places: 'height', 'weight' became 'weight', 'height'": lambda rows: rows.rename(
        columns={"height": "weight", "weight": "height"}
    ),
    "columns have changed: lost 'weight'; gained 'age'": lambda rows: rows.rename(
        columns={"weight": "age"}
    ),
    "levels of 'city' have changed: lost 'oslo'; gained 'paris'": lambda rows: rows.replace(
        "oslo", "paris"
    ),
    "classes have changed: lost 'yes'; gained 'sure'": lambda rows: rows.replace("yes", "sure"),
    "'load': its unit was 'kg', now 'lb'": lambda rows: rows.assign(
        load=rows.load.str.replace("kg", "lb")
    ),
    "'joined': its values differ": lambda rows: rows.assign(
        joined=rows.joined + pd.Timedelta(weeks=1)
    ),
    "'city': was read as a category, now as a number": lambda rows: rows.assign(
        city=rows.height / 7
    ),
}


@pytest.mark.parametrize("format_1", [False, True])
@pytest.mark.parametrize("message", CHANGES)
def test_changed_columns_are_refused_by_name(tmp_path, message, format_1):
    study_id = begin(plan_of(tmp_path, table()), format_1=format_1)
    with pytest.raises(InputError, match=message):
        claim(plan_of(tmp_path, CHANGES[message](table())), None, say=print)
    assert claim(plan_of(tmp_path, table()), None, say=print) == study_id


def test_another_target_or_vocabulary_with_the_same_numbers_is_refused(tmp_path):
    rows = pd.DataFrame({"say": ["good film", "bad film", "good", "bad"] * 10, "y": [1, 0] * 20})
    rows["say"] += [f" w{number}" for number in range(40)]
    begin(plan_of(tmp_path, rows, text="say"))
    rows = rows.assign(say=rows.say.str.replace("good", "grim")).rename(columns={"y": "z"})
    with pytest.raises(InputError, match=r"target: was y, now z\n.*'say': its values differ"):
        claim(plan_of(tmp_path, rows, text="say", target="z"), None, say=print)


def test_other_test_rows_and_an_unused_column_are_no_change(tmp_path):
    rows, test = table(), tmp_path / "test.csv"
    rows[60:].to_csv(test, index=False)
    study_id = begin(plan_of(tmp_path, rows[:60], test_path=test))
    rows = rows.assign(note="same")
    rows[65:].replace("oslo", "paris").to_csv(test, index=False)
    assert claim(plan_of(tmp_path, rows[:60], test_path=test), None, say=print) == study_id


def test_a_format_1_study_that_was_tested_on_training_rows_is_refused(tmp_path):
    table()[:20].to_csv(tmp_path / "test.csv", index=False)
    plan = plan_of(tmp_path, table(), test_path=tmp_path / "test.csv")
    begin(plan, format_1=True)
    with pytest.raises(InputError, match="counted training rows among the test rows"):
        claim(plan, None, say=print)


def test_a_format_1_study_whose_rows_are_now_split_otherwise_says_why(tmp_path):
    plan = plan_of(tmp_path, table())
    begin(plan, format_1=True)
    saved = plan.folder.identity.read_text().replace(plan.dataset.fingerprint, "0" * 16)
    plan.folder.identity.write_text(saved)
    with pytest.raises(InputError, match="misread it, or let rows that it trained on"):
        claim(plan, None, say=print)
    assert plan.folder.identity.read_text() == saved


@pytest.mark.parametrize("format_1", [False, True])
def test_batches_are_compared_wherever_both_runs_could_hash_them(tmp_path, format_1):
    first = {"train": "a", "validation": "b", "test": "c"}
    study_id = begin(plan_of(tmp_path, batches=first), format_1=format_1)
    for batches in (first, {"validation": "b", "test": "d"}):
        assert claim(plan_of(tmp_path, batches=batches), None, say=print) == study_id
    for key, name in ("train", "training"), ("validation", "validation"):
        with pytest.raises(InputError, match=f"the {name} batches have changed"):
            claim(plan_of(tmp_path, batches=first | {key: "z"}), None, say=print)

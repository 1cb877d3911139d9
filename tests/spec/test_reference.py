"""The manual, the schema and the list of Trainer arguments agree with what they describe."""

import inspect
import json
import re
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

from regsearch.search import defaults
from regsearch.spec import document, settings, study
from regsearch.spec.dump import dump_study, restore_study
from regsearch.spec.load import load_study
from regsearch.spec.schema import study_schema
from regsearch.spec.space_parser import RANGE_KEYS
from regsearch.spec.study_parser import BUILT_IN_TRAINING

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "study-file.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)


def is_valid(text):
    return Draft202012Validator(study_schema()).is_valid(YAML(typ="safe", pure=True).load(text))


def test_the_schema_is_current():
    saved = json.loads((DOCS / "study.schema.json").read_text(encoding="utf-8"))
    assert saved == study_schema(), "Run: python -m regsearch.spec.schema > docs/study.schema.json"
    Draft202012Validator.check_schema(saved)


@pytest.mark.parametrize("text", EXAMPLES, ids=range(len(EXAMPLES)))
def test_each_example_loads_and_fits_the_schema(write, text):
    spec = load_study(write(text))
    assert restore_study(json.loads(json.dumps(dump_study(spec)))) == spec
    assert is_valid(text)


@pytest.mark.parametrize(
    "line",
    ["sed: 1", "search: {dropuot: 0.1}", "search: {norm: [bach]}", "train: {devices: 2}"],
)
def test_the_schema_flags_mistakes(line):
    assert not is_valid(f"data: {{builtin: iris}}\n{line}")


def test_the_page_names_every_key():
    records = [study.StudySpec, study.DataSpec, study.SplitSpec, study.Import, study.TrainSpec]
    records += [study.Objective, study.Budget]
    keys = {name for record in records for name in record.model_fields} - {"trainer"}
    keys |= {*RANGE_KEYS, *settings.OWNED, *study.BUILTIN_DATA}
    assert not keys - set(re.findall(r"(\w+)`", PAGE))


def test_the_page_gives_the_defaults_and_limits():
    assert f"| `patience` | {BUILT_IN_TRAINING['patience']} |" in PAGE
    assert f"| `max_epochs` | {defaults.EPOCHS}; " in PAGE
    assert f"| `budget` | {defaults.TRIALS} trials" in PAGE
    assert f"{document.MOST_BYTES:,} bytes" in PAGE
    assert f"{document.MOST_VALUES:,} values" in PAGE
    assert f"{document.MOST_DEPTH} levels" in PAGE


def test_the_trainers_arguments_are_all_listed():
    from pytorch_lightning import Trainer

    listed = (settings.TRAIN.keys() | settings.OWNED.keys()) - {"batch_size", "patience"}
    assert listed == inspect.signature(Trainer).parameters.keys()

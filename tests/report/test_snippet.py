"""The snippet runs as the page shows it."""

import html
import re
from pathlib import Path

import pytest

import regsearch
from regsearch.report.page import write_report
from regsearch.report.snippet import snippet
from tests.report.made_up import candidate, summary, visible

QUICK = {"budget": {"trials": 1}, "finish": False, "train": {"max_epochs": 1}}


def paste(study, folder, monkeypatch):
    monkeypatch.chdir(folder)
    result = regsearch.run(QUICK | study, workers=1, devices="cpu", quiet=True)
    found = re.search("<code>(.*)</code>", visible(write_report(result.folder)), re.DOTALL)
    names = {}
    exec(html.unescape(re.sub("<.*?>", "", found[1])), names)
    return names


def test_a_built_in_module(tmp_path, monkeypatch):
    rows = "".join(f"{n % 7},{'ab'[n % 2]},{n / 3}\n" for n in range(60))
    (tmp_path / "rows.csv").write_text(f"size,kind,price\n{rows}")
    study = {
        "data": {"path": "rows.csv", "target": "price"},
        "model": {"class_path": "regsearch.MLP", "init_args": {"width": 8, "bins": 2}},
        "search": {"dropout": [0.123456], "norm": "layer", "l1": None},
    }
    names = paste(study, tmp_path, monkeypatch)
    best, model = names["best"], names["model"]
    assert (model.hparams.dropout, model.task) == (0.123, "regression")
    model.load_state_dict(best.state_dict())


def test_a_users_module(tmp_path, monkeypatch):
    study = {
        "import_root": str(Path(__file__).parents[2]),
        "data": {"builtin": "iris"},
        "model": {
            "class_path": "tests.user_models.tabular.ReluMLP",
            "init_args": {"input_dim": 4, "num_classes": 3},
        },
        "layers": {"exclude": ["head"]},
        "search": {"l2": [1.23456e-5], "model.hidden": 8},
    }
    names = paste(study, tmp_path, monkeypatch)
    assert names["best"].first.out_features == 8
    assert (names["regularize"].knobs, names["regularize"].exclude) == ({"l2": 1.23e-5}, ["head"])


@pytest.mark.parametrize("text", ['a"); ran = ("', "a\nran = 1", "a\\", "é\u2028'"])
def test_users_text_is_never_code(text, tmp_path, monkeypatch):
    loaded = []

    def load(path):
        loaded.append(path)
        return type("Result", (), {"model": lambda: None})

    monkeypatch.setattr(regsearch, "load", load)
    monkeypatch.chdir(tmp_path)
    best = candidate(params={"mixup": 0.2, "weight_averaging": 0.9999, f"model.{text}": text})
    study = {"layers": {"include": [text]}}
    names = {}
    exec(snippet(summary(kind="subclass", best=best), Path("runs", text), study), names)
    assert loaded == [f"runs/{text}"]
    assert names["knobs"] == {"mixup": 0.2, "weight_averaging": 0.9999, "include": [text]}
    assert "ran" not in names

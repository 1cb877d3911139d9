"""Whole studies of a user's module: what is delivered, and the space that a study goes on with."""

import json

import pytest

import regsearch
from regsearch.console.tables import print_plan

MODULE = """
from pathlib import Path

from tests.user_models.tabular import ReluMLP


class Outside(ReluMLP):
    def forward(self, x):
        return super().forward(x) * float(Path(__file__).with_name("scale").read_text())
"""


@pytest.fixture
def study(tmp_path):
    (tmp_path / "outside.py").write_text(MODULE)
    (tmp_path / "scale").write_text("1")
    return {
        "name": "iris",
        "import_root": tmp_path,
        "model": {"class_path": "outside.Outside"},
        "data": {"builtin": "iris"},
        "train": {"max_epochs": 3},
        "finish": False,
    }


def run(study, out, trials):
    return regsearch.run(study | {"budget": {"trials": trials}}, out, workers=1, quiet=True)


def test_a_winner_that_no_longer_gives_its_score_is_not_delivered(study, tmp_path):
    result = run(study, tmp_path, 1)
    result.folder.best.unlink()
    (tmp_path / "scale").write_text("0.01")
    with pytest.raises(regsearch.InputError, match="doesn't reproduce its score"):
        run(study, tmp_path, 2)
    assert not result.folder.best.exists()


def test_a_study_goes_on_with_the_default_space_that_it_began_with(study, tmp_path):
    file = run(study, tmp_path, 1).folder.identity
    identity = json.loads(file.read_text())
    identity["fixed"]["search"] = {"dropout": identity["fixed"]["search"]["dropout"]}
    file.write_text(json.dumps(identity))
    assert run(study, tmp_path, 2).study.trials[1].user_attrs["params"].keys() == {"dropout"}

    identity["fixed"]["search"]["flip"] = [None, 0.5]
    file.write_text(json.dumps(identity))
    with pytest.raises(regsearch.InputError, match="it searches flip, which needs images"):
        run(study, tmp_path, 3)


def test_check_names_what_each_knob_touches_and_why_others_are_left_out(study, capsys):
    from regsearch.api import check

    print_plan(check(study))
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "The model doesn't count as pretrained." in lines
    assert any(line.startswith("input_noise") and line.endswith("batch[0]") for line in lines)
    assert "norm off, layer, batch first, second" in lines
    assert any(line.startswith("flip, shift needs images") for line in lines)

from pathlib import Path

import numpy as np
import pytest

import regsearch
from benchmarks import classic
from regsearch.spec.load import load_study

FILES = sorted(classic.STUDIES.glob("*.yaml"))


def test_the_benchmark_covers_every_study() -> None:
    assert {file.stem for file in FILES} == set(classic.TABLES)


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_a_study_loads_and_gives_its_command(file: Path, tmp_path: Path) -> None:
    overrides = []
    if name := classic.OUTSIDE_DATA.get(file.stem.partition("-")[0]):
        (tmp_path / name).touch()
        overrides = [f"data.path={tmp_path / name}"]
    assert load_study(file, overrides).name == file.stem
    assert f"regsearch run studies/classic/{file.name}" in file.read_text("utf-8")


def test_logistic_weights_are_scikit_learns(tmp_path: Path) -> None:
    two_points = ["search.penalty.one_of.l1=0.1", "search.penalty.one_of.l2=0.1"]
    result = regsearch.run(
        classic.STUDIES / "logistic-path.yaml",
        tmp_path,
        workers=1,
        overrides=two_points,
        quiet=True,
    )
    [lasso], [ridge] = classic.by_setting([result])
    for trial in (lasso, ridge):
        ours, theirs = classic.logistic_weights(trial, seed=0)
        np.testing.assert_allclose(ours, theirs, atol=1e-3)
        np.testing.assert_array_equal(ours == 0, theirs == 0)
        assert (ours == 0).any() == (trial is lasso)

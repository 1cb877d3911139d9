"""Each folder here is a study of iris, as that format saved it. Never regenerate one."""

from pathlib import Path

import pandas as pd
import pytest

import regsearch


@pytest.mark.parametrize(
    "folder", sorted(Path(__file__).parent.glob("format-*")), ids=lambda p: p.name
)
def test_a_saved_study_opens_whole(folder):
    result = regsearch.load(folder)
    assert len(result.study.trials) == 4 and result.summary.best.confirmed.seeds == 2
    assert result.best_params == result.summary.leaders[0].params
    assert result.model().hparams.width == 4
    expected = pd.read_csv(folder / "predictions.csv")
    for model, rows in expected.groupby("model"):
        predicted = result.predict(rows, model)
        pd.testing.assert_frame_equal(predicted, rows[predicted.columns], atol=1e-5)

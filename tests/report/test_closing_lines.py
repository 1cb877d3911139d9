from pathlib import Path

from regsearch.console.results import closing_lines
from tests.report.made_up import summary


def test_the_trials_are_said_to_be_only_where_they_were_recorded():
    def advice(place):
        return closing_lines(summary(), Path("runs/a"), predicts=True, place=place)[-2]

    assert "the experiment 'made-up-2' in MLflow" in advice(("http://127.0.0.1:5000", "made-up-2"))
    assert advice(None).endswith("in the report, since MLflow couldn't be written")

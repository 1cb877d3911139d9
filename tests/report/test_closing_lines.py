from pathlib import Path

from regsearch.console.results import closing_lines
from tests.report.made_up import summary


def compare_line(**fields):
    store = "http://127.0.0.1:5000"
    return closing_lines(summary(**fields), Path("runs/a"), predicts=True, store=store)[-2]


def test_the_trials_are_said_to_be_only_where_they_were_recorded():
    recorded = compare_line(experiment_id="7", run_id="abc")
    assert recorded == "Compare trials:   experiment 7 in MLflow at http://127.0.0.1:5000"
    assert "once they are recorded" in compare_line()

import re
import subprocess
import sys
from dataclasses import replace

import pytest

from regsearch.report.page import write_report
from regsearch.results.records import TrialRecord
from regsearch.results.summary import Counts
from regsearch.spec.study import Objective
from tests.report.made_up import (
    PARAMS,
    UNFINISHED,
    candidate,
    comparison,
    figures,
    summary,
    trials,
    visible,
    write_study,
)


def sections(page):
    return re.findall(r'<section id="(\w+)"', visible(page))


def points(figure, axis="x"):
    return [x for trace in figure["data"] if trace["xaxis"] == axis for x in trace["x"]]


def test_a_finished_study_has_every_section(tmp_path):
    page = write_report(write_study(tmp_path, summary(), trials(30)))
    assert sections(page) == [
        *("verdict", "snippet", "curves", "scores", "worth", "leaders", "test", "weights", "epochs")
    ]
    text = visible(page)
    assert "without retuning" in text
    assert "0.4321 ± 0.012" in text
    assert "180 trained (75%)" in text and "60 saved by pruning (25%)" in text
    assert not re.search(r"""(src|href)=["']?(?!data:|["'])""", text)
    assert str(tmp_path.parent) not in text


@pytest.mark.parametrize("status", ["finished", "stopped"])
def test_what_was_done_to_the_data_is_shown_as_text(tmp_path, status):
    result = summary(status=status, data_notes=["Left out '<b>id</b>'.", "Read 'y' as classes."])
    text = visible(write_report(write_study(tmp_path, result, trials(5))))
    assert "<li>Left out &#39;&lt;b&gt;id&lt;/b&gt;&#39;.</li>" in text
    assert "<li>Read &#39;y&#39; as classes.</li>" in text


def test_a_users_test_scores_are_not_shown_as_validation_scores(tmp_path):
    test = {"best": {"val_loss": 0.41, "val/acc": 0.8, "acc": 0.7}}
    text = visible(write_report(write_study(tmp_path, summary(kind="other", test=test), [])))
    table = text.partition('<section id="test">')[2]
    assert "val_loss" not in table and "best.ckpt (delivered)" in table
    assert re.findall(r'"row">(\w+)<small>(.*?)<', table) == [
        *(("loss", ""), ("acc", "logged as val/acc"), ("acc", "logged as acc"))
    ]


def test_notes_mention_only_what_is_there(tmp_path):
    result = summary(
        leaders=[candidate()],
        verdict=comparison(0.2, None, None),
        worth={"dropout": comparison(0.1, 0.02, 0.2, seeds=1)},
    )
    cut_off = [replace(record, epochs=3, ending="timeout") for record in trials(2)]
    text = visible(write_report(write_study(tmp_path, result, cut_off)))
    assert "dotted line is the baseline" not in text and "Its interval" not in text
    assert "helps on this seed" in text and "Pruning and patience saved none" in text


def test_each_searched_knob_is_plotted_with_off_apart(tmp_path):
    plots = figures(write_report(write_study(tmp_path, summary(), trials(40))))
    assert "model.schedule" not in plots
    assert plots["l1"]["layout"]["xaxis"]["type"] == "log"
    assert (len(points(plots["l1"])), len(points(plots["l1"], "x2"))) == (30, 10)
    assert "xaxis2" not in plots["dropout"]["layout"]
    assert plots["norm"]["layout"]["xaxis"]["ticktext"] == ["none", "layer"]
    rings = [t for t in plots["norm"]["data"] if t["marker"].get("symbol") == "circle-open"]
    assert len(rings[0]["x"]) == 13


@pytest.mark.parametrize(("direction", "wild"), [("minimize", 1e9), ("maximize", -1e9)])
def test_wild_trials_sit_at_the_edge_of_the_plot(tmp_path, direction, wild):
    records = trials(30)
    records[0] = replace(records[0], value=wild)
    records[2] = replace(records[2], value=None, ending="diverged")
    result = summary(objective=Objective(direction=direction))
    plot = figures(write_report(write_study(tmp_path, result, records)))["dropout"]
    low, high = plot["layout"]["yaxis"]["range"]
    assert 0.3 < low < high < 0.7
    assert len(points(plot)) == 30
    assert all(low < y < high for trace in plot["data"] for y in trace["y"])


def test_a_running_study_is_read_from_its_journal(tmp_path):
    stale = summary(status="running", best=candidate(7), trials=Counts(complete=1), **UNFINISHED)
    records = [*trials(9), TrialRecord(9, "running", PARAMS, 0)]
    folder = write_study(tmp_path, stale, records)
    journal = folder.journal.read_bytes() + b'{"op_code":4,"wor'
    folder.journal.write_bytes(journal)
    text = visible(write_report(folder))
    assert "9 trials (6 complete, 3 pruned)" in text
    assert "The best so far is trial 3" in text
    assert sections(folder.report) == ["verdict", "curves", "scores", "weights", "epochs"]
    assert folder.journal.read_bytes() == journal


@pytest.mark.parametrize("status", ["running", "stopped"])
def test_an_extension_that_has_not_ended_shows_the_earlier_finish(tmp_path, status):
    earlier = summary(status=status, best=candidate(7), trials=Counts(complete=8))
    folder = write_study(tmp_path, earlier, trials(9))
    text = visible(write_report(folder))
    assert "9 trials (6 complete, 3 pruned)" in text and "those of its last finish" in text
    assert "its test loss is 0.41" in text and "(trial 7)" in text
    assert {"leaders", "test"} < set(sections(folder.report))


def test_a_study_with_no_trials_yet(tmp_path):
    folder = write_study(tmp_path, summary(status="running", best=None, **UNFINISHED), [])
    assert sections(write_report(folder)) == ["verdict"]
    folder.journal.unlink()
    assert write_report(folder).stat().st_size < 50_000


def test_failures_are_grouped_by_error(tmp_path):
    error = 'Traceback (most recent call last):\n  File "a.py", line 1\n    f()\nKeyError: 5\n'
    records = [TrialRecord(number, "failed", PARAMS, 0, error=error) for number in range(3)]
    folder = write_study(tmp_path, summary(status="stopped", best=None, **UNFINISHED), records)
    assert "KeyError: 5<small>trials 0, 1 and 2" in visible(write_report(folder))


def test_a_users_objective_gets_a_plot_of_its_own(tmp_path):
    curves = {"train_loss": [0.9, None, 0.5], "val/f1": [0.1, 0.6, None]}
    result = summary(
        kind="other",
        objective=Objective(metric="val/f1", direction="maximize"),
        best=candidate(curves=curves),
        baseline=candidate(None, curves=curves),
    )
    plots = figures(write_report(write_study(tmp_path, result, trials(1))))
    assert plots["train_loss"]["data"][0]["x"] == [1, 3]
    assert plots["val/f1"]["data"][0]["y"] == [0.1, 0.6]


def test_paths_are_absolute_only_where_nothing_else_shrinks_weights(tmp_path):
    records = [
        replace(record, params=PARAMS | {"l1": l1}, input_norms={"a": 4 * norm, "b": norm})
        for record, l1, norm in zip(
            trials(5)[3:] + trials(1), (1e-5, 1e-4, 1e-3), (2, 1, 0.5), strict=True
        )
    ]

    def paths(name):
        page = write_report(write_study(tmp_path / name, summary(), records))
        return {t["text"]: t["y"] for t in figures(page)["Weight paths over l1"]["data"]}

    assert paths("alone") == {"a": [8, 4, 2], "b": [2, 1, 0.5]}
    records[0].params["weight_decay"] = 0.5
    assert paths("with decay") == {"a": [1, 1, 1], "b": [0.25, 0.25, 0.25]}


def test_a_large_study_is_thinned_but_keeps_its_winner(tmp_path):
    page = write_report(write_study(tmp_path, summary(), trials(1500)))
    plot = figures(page)["dropout"]
    assert 400 < len(points(plot)) <= 620
    assert plot["data"][-1]["text"] == ["Trial 3, complete: 0.4"]
    assert "of 1,500 trials" in visible(page)


def test_writing_loads_neither_plotly_nor_torch(tmp_path):
    write_study(tmp_path, summary(), trials(5))
    code = (
        "import pathlib, sys; from regsearch.report.page import StudyFolder, write_report;"
        "write_report(StudyFolder(pathlib.Path(sys.argv[1]))); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True).split()
    assert not {"plotly", "torch", "mlflow", "pandas"} & set(loaded)

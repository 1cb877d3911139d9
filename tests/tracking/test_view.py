import json

from regsearch.results.records import TrialRecord
from regsearch.tracking.entries import trial_entry
from regsearch.tracking.header import StudyHeader
from regsearch.tracking.view import saved_view


def header(folder, searched):
    return StudyHeader(
        params={}, files={}, source_folder=folder, searched=searched, objective="val/f1"
    )


def test_the_view_sorts_best_first_and_fits_in_a_tag(tmp_path):
    searched = ("x" * 200, *(f"model.{n:070}" for n in range(50)))
    view = saved_view(header(tmp_path, searched), maximize=True, created=0)
    state = json.loads(json.loads(view)["state"])
    assert (state["orderByKey"], state["orderByAsc"]) == ("metrics.`best_val/f1`", False)
    assert len(view) < 5000


def test_a_small_param_has_no_exponent_for_the_ui_to_cut_off(tmp_path):
    record = TrialRecord(0, "running", {"l1": 5.25121427e-06}, 0)
    entry = trial_entry(record, header=header(tmp_path, ("l1",)), study_id="s", parent_id="p")
    assert entry.params == {"l1": "0.00000525121427"}

"""A saved view for MLflow's UI, whose own first view folds the trials away and shows no score."""

import json

from regsearch.tracking.entries import STATE, WINNER, legal_name
from regsearch.tracking.header import StudyHeader

VIEW = "regsearch"
VIEW_TAG = f"mlflow.sharedViewState.{VIEW}"
# An experiment's tag holds 5,000 characters.
_MOST_PARAMS, _LONGEST_PARAM = 12, 80


def saved_view(header: StudyHeader, *, maximize: bool, created: int) -> str:
    """In the form that the UI saves. Any order but by date lists child runs unfolded."""
    names = [name for name in map(legal_name, header.searched) if len(name) <= _LONGEST_PARAM]
    params, score = names[:_MOST_PARAMS], legal_name(f"best_{header.objective}")
    columns = [f"metrics.`{score}`", f"tags.`{STATE}`", f"tags.`{WINNER}`"]
    columns += [f"params.`{name}`" for name in params]
    card = {"metricSectionId": VIEW, "deleted": False, "isGenerated": False}
    parallel = {"selectedParams": params, "selectedMetrics": [score], "showAllRuns": True}
    curves = {"metricKey": legal_name(header.objective), "xAxisKey": "step", "lineSmoothness": 0}
    state = {
        # Leaves out the study's own run, whose other params would spoil a comparison.
        "searchFilter": f"tags.{STATE} != 'waiting'",
        "orderByKey": columns[0],
        "orderByAsc": not maximize,
        "selectedColumns": columns,
        "compareRunSections": [
            {"uuid": VIEW, "name": "Search", "display": True, "isReordered": True, "columns": 1}
        ],
        "compareRunCharts": [
            card | parallel | {"uuid": "parallel", "type": "PARALLEL"},
            card | curves | {"uuid": "curves", "type": "LINE"},
        ],
    }
    view = {"name": "Trials, best first", "createdAt": created, "state": json.dumps(state)}
    return json.dumps(view)

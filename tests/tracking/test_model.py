"""How the model is packed and found again. A stand-in loads it: whole studies test the real one."""

import os
from pathlib import Path

import mlflow.pyfunc
import pandas as pd
import pytest

import regsearch
from tests.tracking.studies import record, summary


class Loaded:
    def __init__(self, folder):
        self.files = {
            str(file.relative_to(folder)): file.read_text()
            for file in Path(folder).rglob("*")
            if file.is_file()
        }

    def predict(self, frame):
        return frame.assign(prediction=self.files["best.ckpt"], files=" ".join(sorted(self.files)))


@pytest.mark.parametrize("where", ["workspace", "server"])
def test_the_newest_model_loads_by_either_uri(where, workspace, request, monkeypatch):
    if where == "server":
        workspace.uri = request.getfixturevalue("mlflow_server").url
    monkeypatch.setitem(vars(regsearch), "load", Loaded)
    folder = workspace.path / "study"
    (folder / "ensemble").mkdir(parents=True)
    for name in ("result.json", "study.json", "optuna.journal", "ensemble/0.ckpt"):
        (folder / name).write_text("{}")

    before = dict(os.environ)
    for weights in ("old", "old", "new"):
        (folder / "best.ckpt").write_text(weights)
        tracker = workspace.open([record(0)], name="with a model")
        tracker.finish(summary(0, 1), artifacts=[], model=folder)
        assert tracker.close(status="finished", timeout=120), workspace.warnings
    assert os.environ == before

    client, (experiment, parent) = workspace.client, tracker.ids
    new, old = client.search_logged_models([experiment])
    monkeypatch.setattr(
        "mlflow.tracking._tracking_service.utils._tracking_uri", client.tracking_uri
    )
    for uri, weights in [
        (f"runs:/{parent}/model", "new"),
        (new.model_uri, "new"),
        (old.model_uri, "old"),
    ]:
        predicted = mlflow.pyfunc.load_model(uri).predict(pd.DataFrame({"x": [1]}))
        assert predicted.prediction[0] == weights
        assert predicted.files[0] == "best.ckpt ensemble/0.ckpt result.json study.json"

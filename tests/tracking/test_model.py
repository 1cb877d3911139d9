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


@pytest.mark.parametrize("where", ["workspace", "server", "MLflow 2"])
def test_the_newest_model_loads_by_either_uri(where, workspace, request, monkeypatch):
    if where == "server":
        workspace.uri = request.getfixturevalue("mlflow_server").url
    elif where == "MLflow 2":
        proxy = request.getfixturevalue("proxy")
        proxy.refuses = lambda path, body: 404 if "logged-models" in path else None
        workspace.uri = proxy.url
    monkeypatch.setitem(vars(regsearch), "load", Loaded)
    folder = workspace.path / "model files"
    (folder / "ensemble").mkdir(parents=True)
    for name in ("result.json", "study.json", "optuna.journal", "ensemble/0.ckpt"):
        (folder / name).write_text("{}")

    before = dict(os.environ)
    for weights in ("old", "old", "new"):
        (folder / "best.ckpt").write_text(weights)
        tracker = workspace.open([record(0)], name=f"a model on {where}")
        tracker.finish(summary(0, 1), artifacts=[], model=folder)
        assert tracker.close(status="finished", timeout=120), workspace.warnings
    assert os.environ == before

    client, (experiment, parent) = workspace.client, tracker.ids
    expected = {f"runs:/{parent}/model": "new"}
    if where != "MLflow 2":
        new, old = client.search_logged_models([experiment])
        expected |= {new.model_uri: "new", old.model_uri: "old"}
    monkeypatch.setattr(
        "mlflow.tracking._tracking_service.utils._tracking_uri", client.tracking_uri
    )
    for uri, weights in expected.items():
        predicted = mlflow.pyfunc.load_model(uri).predict(pd.DataFrame({"x": [1]}))
        assert predicted.prediction[0] == weights
        assert predicted.files[0] == "best.ckpt ensemble/0.ckpt result.json study.json"

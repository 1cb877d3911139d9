"""The recommended model as an MLflow model: a study's own files, and this module to load them."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import mlflow.pyfunc
from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput
from mlflow.models import Model

import regsearch
from regsearch.results.folder import StudyFolder
from regsearch.results.summary import Summary
from regsearch.tracking.entries import DIGEST, digest_of
from regsearch.tracking.header import library_versions
from regsearch.tracking.parent import file_digest

NAME = "model"
_DATA = "study"


class _Predictor:
    def __init__(self, folder: str) -> None:
        self.result = regsearch.load(folder)

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        return self.result.predict(model_input)


def _load_pyfunc(data_path: str) -> _Predictor:
    """MLflow calls this by name, and logged models name this module: neither can be renamed."""
    return _Predictor(data_path)


def log_model(
    client: MlflowClient, folder: StudyFolder, *, summary: Summary, experiment_id: str, run_id: str
) -> None:
    """Earlier models stay, since they may be deployed; `runs:/ID/model` means the newest."""
    files = [folder.identity, folder.best, *sorted(folder.ensemble.rglob("*"))]
    files = [file for file in files if file.is_file()]
    chosen = summary.model_dump(include={"recommended", "ensemble"})
    digest = digest_of(chosen, [file_digest(file) for file in files])
    found = client.search_logged_models([experiment_id], f"source_run_id = '{run_id}'")
    ready = []
    for model in (model for model in found if model.name == NAME):
        if model.status == "READY":
            ready.append(model)
        else:
            client.delete_logged_model(model.model_id)
    if ready and max(ready, key=lambda model: model.creation_timestamp).tags.get(DIGEST) == digest:
        return

    model = client.create_logged_model(experiment_id, NAME, run_id, tags={DIGEST: digest})
    with tempfile.TemporaryDirectory(prefix="regsearch-") as temporary:
        for file in [folder.result, *files]:
            copy = Path(temporary, _DATA, file.relative_to(folder.path))
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
        _describe(Path(temporary), Model(run_id=run_id, model_id=model.model_id))
        client.log_model_artifacts(model.model_id, temporary)
    client.log_outputs(run_id, [LoggedModelOutput(model.model_id, 0)])
    client.finalize_logged_model(model.model_id, "READY")


def _describe(folder: Path, model: Model) -> None:
    """Not `save_model`, which scans every installed package and copies the user's uv project."""
    versions = library_versions()
    requirements = [
        f"{name}=={versions[name].partition('+')[0]}"
        for name in ("regsearch", "torch", "pytorch-lightning", "mlflow")
        if name in versions
    ]
    python, pip = versions["python"], ["-r requirements.txt"]
    conda = {
        "name": "regsearch",
        "dependencies": [f"python={python}", "pip", {"pip": requirements}],
    }
    virtualenv = {"python": python, "build_dependencies": ["pip"], "dependencies": pip}
    (folder / "requirements.txt").write_text("\n".join(requirements) + "\n")
    # JSON is YAML.
    (folder / "conda.yaml").write_text(json.dumps(conda | {"channels": ["conda-forge"]}, indent=1))
    (folder / "python_env.yaml").write_text(json.dumps(virtualenv, indent=1))
    mlflow.pyfunc.add_to_model(
        model, __name__, data=_DATA, conda_env="conda.yaml", python_env="python_env.yaml"
    )
    model.save(str(folder / "MLmodel"))

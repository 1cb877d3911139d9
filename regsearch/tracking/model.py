"""The recommended model as an MLflow model: a study's own files, and this module to load them."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import mlflow.pyfunc
from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput
from mlflow.exceptions import MlflowException
from mlflow.models import Model

import regsearch
from regsearch.results.folder import StudyFolder
from regsearch.results.summary import Summary
from regsearch.tracking.artifacts import Artifacts
from regsearch.tracking.entries import DIGEST, digest_of, digest_tag, file_digest
from regsearch.tracking.header import library_versions
from regsearch.tracking.parent import ParentRun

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
    client: MlflowClient,
    folder: StudyFolder,
    *,
    summary: Summary,
    experiment_id: str,
    parent: ParentRun,
    artifacts: Artifacts,
) -> None:
    """Earlier models stay, since they may be deployed; `runs:/ID/model` means the newest."""
    files = [folder.identity, folder.best, *sorted(folder.ensemble.rglob("*"))]
    files = [file for file in files if file.is_file()]
    chosen = summary.model_dump(include={"recommended", "ensemble"})
    digest = digest_of(chosen, [file_digest(file) for file in files])
    try:
        found = client.search_logged_models([experiment_id], f"source_run_id = '{parent.id}'")
    except MlflowException as error:
        if error.get_http_status_code() not in (404, 501):
            raise
        # MLflow 2 has no logged models. There a model is a folder among the run's artifacts.
        if parent.tags.get(digest_tag(NAME)) != digest:
            with _packed(folder, files, Model(NAME, run_id=parent.id)) as packed:
                artifacts.upload(parent.id, packed)
            parent.set_tags({digest_tag(NAME): digest})
        return
    ready = []
    for model in (model for model in found if model.name == NAME):
        if model.status == "READY":
            ready.append(model)
        else:
            _discard(client, model.model_id)
    if ready and max(ready, key=lambda model: model.creation_timestamp).tags.get(DIGEST) == digest:
        return

    model_id = client.create_logged_model(experiment_id, NAME, parent.id, {DIGEST: digest}).model_id
    try:
        artifacts.relocate()
        with _packed(folder, files, Model(run_id=parent.id, model_id=model_id)) as packed:
            client.log_model_artifacts(model_id, str(packed))
        client.log_outputs(parent.id, [LoggedModelOutput(model_id, 0)])
        client.finalize_logged_model(model_id, "READY")
    except Exception:
        _discard(client, model_id)
        raise


def _discard(client: MlflowClient, model_id: str) -> None:
    """`runs:/ID/model` means the newest model, whole or not. We may lack the right to delete."""
    with suppress(MlflowException):
        client.delete_logged_model(model_id)


@contextmanager
def _packed(folder: StudyFolder, files: list[Path], model: Model) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="regsearch-") as temporary:
        packed = Path(temporary, NAME)
        for file in [folder.result, *files]:
            copy = packed / _DATA / file.relative_to(folder.path)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
        _describe(packed, model)
        yield packed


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

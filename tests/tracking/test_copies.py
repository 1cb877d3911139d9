"""Copied and moved folders: each has its own runs, and its artifacts in its own workspace."""

import shutil
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

from regsearch.results.folder import StudyFolder
from regsearch.tracking.database import sqlite_uri, with_driver
from regsearch.tracking.location import Location
from tests.tracking.studies import children, contents_of, record

FAILED = record(1, "failed", error="Traceback")


@pytest.fixture(params=["sqlite", "postgres"])
def shared(request, workspace, tmp_path, empty_store):
    """A workspace whose database is elsewhere, and a name that is new there."""
    if request.param == "sqlite":
        workspace.uri = sqlite_uri(Path(shutil.copy(empty_store, tmp_path)))
        return workspace
    url = request.getfixturevalue("postgres").url
    with pytest.importorskip("psycopg").connect(url, autocommit=True) as connection:
        if not connection.execute("SELECT 1 FROM pg_database WHERE datname = 'copies'").fetchone():
            connection.execute("CREATE DATABASE copies")
    workspace.uri = with_driver(url.removesuffix("postgres") + "copies")
    return workspace


def runs_of(client, ids):
    runs = [client.get_run(ids[1]), *children(client, ids)]
    return [(run.info.run_id, run.info.status, run.data.metrics, run.data.tags) for run in runs]


def artifacts_of(client, ids) -> list[Path]:
    """The folders of the study's run, its failed trial and its newest model."""
    models = client.search_logged_models([ids[0]], f"source_run_id = '{ids[1]}'")
    runs = [client.get_run(ids[1]), children(client, ids)[1]]
    uris = [*(run.info.artifact_uri for run in runs), models[0].artifact_location]
    return [Path(unquote(urlsplit(uri).path)) for uri in uris]


def assert_files_in(workspace, ids, weights):
    run, trial, model = folders = artifacts_of(workspace.client, ids)
    assert all(folder.is_relative_to(workspace.path) for folder in folders)
    assert (run / "best.ckpt").read_text() == (model / "study/best.ckpt").read_text() == weights
    assert (run / "study.yaml").exists() and (trial / "traceback.txt").exists()


def test_a_copy_and_its_original_keep_their_own_runs(shared, tmp_path):
    original, client = shared.path, shared.client
    study = {"name": tmp_path.name}
    first = shared.finish([record(0), FAILED], weights="first", **study).ids
    before, files = runs_of(client, first), contents_of(original)

    shared.path = copy = shutil.copytree(original, tmp_path / "copy")
    longer = [record(0), FAILED, record(2), record(3)]
    second = shared.finish(longer, weights="copy", **study).ids
    assert second[0] == first[0] and len(children(client, second)) == 4
    assert (runs_of(client, first), contents_of(original)) == (before, files)
    assert_files_in(shared, second, "copy")
    assert "another copy" in shared.warnings.pop()

    before, files = runs_of(client, second), contents_of(copy)
    shared.path = original
    assert shared.finish([record(0), FAILED, record(2, steps=5)], **study).ids == first
    assert (runs_of(client, second), contents_of(copy)) == (before, files)
    shared.path = copy
    assert shared.finish(longer, weights="copy", **study).ids == second
    assert not shared.warnings


@pytest.mark.parametrize("moved", ["workspace", "study"])
def test_a_moved_folder_keeps_its_run_and_its_files(shared, moved, tmp_path):
    old, name = shared.path, tmp_path.name
    ids = shared.finish([record(0), FAILED], name=name).ids
    shared.path = tmp_path / "moved"
    if moved == "workspace":
        old.rename(shared.path)
    else:
        shared.path.mkdir()
        (old / name).rename(shared.path / name)
    left = contents_of(old)
    assert shared.finish([record(0), FAILED, record(2)], weights="new", name=name).ids == ids
    assert_files_in(shared, ids, "new")
    assert contents_of(old) == left and not shared.warnings


def test_a_copied_workspace_goes_on_in_its_own_database(workspace, tmp_path):
    ids, original = workspace.finish([record(0), FAILED]).ids, workspace.path
    before = contents_of(original)
    workspace.path = shutil.copytree(original, tmp_path / "copy")
    assert workspace.finish([record(0), FAILED, record(2)], weights="copy").ids == ids
    assert_files_in(workspace, ids, "copy")
    assert contents_of(original) == before and not workspace.warnings


def test_workspaces_that_link_to_one_database_share_it(workspace, tmp_path):
    (link := workspace.path / "mlflow.db").symlink_to(link.rename(tmp_path / "shared.db"))
    ids = workspace.record([record(0)])
    workspace.path = shutil.copytree(workspace.path, tmp_path / "copy", symlinks=True)
    assert workspace.record([record(0), record(1)]) != ids
    assert len(children(workspace.client, ids)) == 1


def test_params_read_back_from_the_journal_are_the_same_trial(workspace):
    ids = workspace.record([record(0, params={"model.weights": {2: 1.0, 10: 3.0}})])
    assert workspace.record([record(0, params={"model.weights": {"2": 1.0, "10": 3.0}})]) == ids


def test_a_workspace_leaves_anothers_runs_in_its_database_where_they_are(workspace, tmp_path):
    host, workspace.uri = workspace.path, sqlite_uri(workspace.path / "mlflow.db")
    workspace.path = guest = tmp_path / "guest"
    ids = workspace.finish([record(0), FAILED], study_id="guest").ids
    workspace.path, workspace.uri = host, None
    before = contents_of(guest)
    assert_files_in(workspace, workspace.finish([record(0), FAILED]).ids, "weights")
    assert all(folder.is_relative_to(guest) for folder in artifacts_of(workspace.client, ids))
    assert contents_of(guest) == before


@pytest.mark.parametrize("backup", [[record(0)], [record(0), record(1, steps=9), record(2)]])
def test_a_copy_put_in_the_originals_place_deletes_nothing(either, backup):
    first = either.record([record(0), record(1)])
    before = runs_of(either.client, first)
    second = either.record(backup)
    assert len(children(either.client, second)) == len(backup)
    assert runs_of(either.client, first) == before
    assert either.record(backup) == second


def test_a_run_with_no_location_goes_to_the_folder_beside_its_artifacts(workspace, tmp_path):
    original = workspace.path
    workspace.uri = sqlite_uri((original / "mlflow.db").rename(tmp_path / "shared.db"))
    ids = workspace.record([record(0)])
    workspace.client.delete_tag(ids[1], "regsearch.folder")
    workspace.path = shutil.copytree(original, tmp_path / "copy")
    assert workspace.record([record(0)]) != ids
    workspace.path = original
    assert workspace.record([record(0)]) == ids


@pytest.mark.parametrize(
    ("earlier", "continues"),
    [
        ({"host": "another node"}, True),
        ({"inode": 1}, True),
        ({"host": "a colleague's", "inode": 1}, False),
        ({"path": "gone"}, True),
        ({"path": "gone", "inode": 1}, False),
        ({"path": "gone", "inode": 1, "device": -1}, True),
        ({"path": "gone", "inode": 1, "device": -1, "host": "a colleague's"}, False),
        ({"path": "original", "inode": 1, "device": -1}, False),
        ({"path": "link"}, True),
    ],
)
def test_a_move_is_told_from_a_copy(tmp_path, earlier, continues):
    for name in ("study", "original"):
        StudyFolder(tmp_path / name).write_identity({"id": "one", "study": {}})
    (tmp_path / "link").symlink_to("study")
    here = Location.of(tmp_path / "study", database=None)
    then = replace(here, **earlier | {"path": str(tmp_path / earlier.get("path", "study"))})
    assert here.continues(Location.parse(str(then)), study_id="one", database=None) == continues

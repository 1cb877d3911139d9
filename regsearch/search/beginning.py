"""What a resumed study keeps from its first run, where today's defaults differ."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from regsearch.errors import InputError
from regsearch.results.folder import StudyFolder
from regsearch.results.journal import read_trials
from regsearch.search.shelf import saved_checkpoints
from regsearch.spec.space import leaves, parse_space
from regsearch.spec.study import StudySpec
from regsearch.training.messages import Description


def scored_identity(folder: StudyFolder) -> dict[str, Any]:
    """The contents of study.json; nothing if no trial has a score, and so anything may change."""
    trials = read_trials(folder.journal) if folder.identity.exists() else []
    return folder.read_identity() if any(trial.value is not None for trial in trials) else {}


def as_it_began(
    spec: StudySpec, folder: StudyFolder, identity: Mapping[str, Any], description: Description
) -> Description:
    """A study with a model keeps its default space, even where today's default differs."""
    if not identity:
        return description
    fault = description.format_1_fault if identity["format"] == 1 else None
    space = description.space
    if spec.search is None and identity["study"].get("search") is None:
        space = parse_space(identity["fixed"]["search"])
        same_code = identity["fixed"]["source"] == description.sources
        for knob in leaves(space).keys() & description.refused if same_code else ():
            fault = f"it searches {knob}, which {description.refused[knob].removesuffix('.')}"
    if fault:
        raise InputError(
            f"{folder.path} can't be resumed: {fault}. It still opens and predicts as it did. "
            f"Start a new study with --set name={spec.name}-2."
        )
    return replace(description, space=space)


def kept_norm_places(folder: StudyFolder, identity: Mapping[str, Any]) -> tuple[str, ...]:
    """Format 1 placed new norms by another rule. Its checkpoints show where they went."""
    if identity.get("format") != 1:
        return tuple(identity.get("norms_after", ()))
    keys = []
    for saved in saved_checkpoints(folder):
        params = saved["regsearch"]["params"]
        # Under a searched argument, such as a depth, other trials may have layers that these lack.
        if any(key.startswith("model.") and isinstance(v, int) for key, v in params.items()):
            return ()
        if params.get("norm"):
            keys += [key for key in saved["state_dict"] if ".norm." in key]
    return tuple(sorted({key.rpartition(".norm.")[0].removesuffix(".norm") for key in keys}))

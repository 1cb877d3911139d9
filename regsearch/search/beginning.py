"""What a resumed study keeps from its first run, where today's defaults differ."""

from dataclasses import replace

from regsearch.errors import InputError
from regsearch.results.archives import is_intact
from regsearch.results.folder import StudyFolder
from regsearch.results.journal import read_trials
from regsearch.search.shelf import Shelf
from regsearch.spec.space import leaves, parse_space
from regsearch.spec.study import StudySpec
from regsearch.training.messages import Description


def _has_scores(folder: StudyFolder) -> bool:
    trials = read_trials(folder.journal) if folder.identity.exists() else []
    return any(trial.value is not None for trial in trials)


def as_it_began(spec: StudySpec, folder: StudyFolder, description: Description) -> Description:
    """A study with a model keeps its default space, even where today's default differs."""
    if not _has_scores(folder):
        return description
    identity = folder.read_identity()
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


def kept_norm_places(folder: StudyFolder) -> tuple[str, ...]:
    """Format 1 placed new norms by another rule. Its checkpoints show where they went."""
    identity = folder.read_identity() if _has_scores(folder) else {}
    if identity.get("format") != 1:
        return tuple(identity.get("norms_after", ()))
    from regsearch.results.checkpoint import unpack

    leaders = [trained.checkpoints()[0] for trained in Shelf(folder.trials).all()]
    saved = [*map(unpack, leaders), *map(unpack, filter(is_intact, [folder.best]))]
    with_norm = [each for each in saved if each["regsearch"]["params"].get("norm")]
    # Under a searched argument, such as a depth, other trials may have layers that these lack.
    if any(
        key.startswith("model.") and isinstance(value, int)
        for each in saved
        for key, value in each["regsearch"]["params"].items()
    ):
        return ()
    keys = [key for each in with_norm for key in each["state_dict"] if ".norm." in key]
    return tuple(sorted({key.rpartition(".norm.")[0].removesuffix(".norm") for key in keys}))

"""A study made concrete: its data read, its defaults filled in, its space shown to work."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from regsearch.data.dataset import Dataset
from regsearch.errors import InputError
from regsearch.knobs import ARGUMENTS, KNOBS, METRICS
from regsearch.results.folder import StudyFolder
from regsearch.search import defaults
from regsearch.search.beginning import as_it_began, kept_norm_places, scored_identity
from regsearch.search.crew import Crew, Question
from regsearch.search.sampling import count_points
from regsearch.spec.runner import RunnerSpec
from regsearch.spec.space import Choice, Fixed, Range, Space, leaves
from regsearch.spec.study import StudySpec
from regsearch.training.messages import Describe, Description, Job

if TYPE_CHECKING:
    from regsearch.data.load import LoadedData

# Weight paths are recorded for at most this many columns.
MOST_PATHS = 300


@dataclass(frozen=True)
class Plan:
    spec: StudySpec
    runner: RunnerSpec
    folder: StudyFolder
    # None when the data is the user's own class.
    data: "LoadedData | None"
    description: Description
    norms_after: tuple[str, ...] = ()

    @property
    def dataset(self) -> Dataset | None:
        return self.data.dataset if self.data else None

    @property
    def data_notes(self) -> tuple[str, ...]:
        return self.data.notes if self.data else self.description.data_notes

    @property
    def space(self) -> Space:
        return self.description.space

    @property
    def searched(self) -> list[str]:
        """The keys whose values differ from trial to trial."""
        fixed = {key for key, dimension in self.space.items() if isinstance(dimension, Fixed)}
        return [key for key in leaves(self.space) if key not in fixed]

    @property
    def stacks(self) -> bool:
        return stacks(self.spec, self.runner)

    @property
    def predicts_rows(self) -> bool:
        """Whether we know what the model's outputs mean, and so can average and bootstrap them."""
        return self.data is not None and self.description.kind != "other"

    @property
    def trials(self) -> float:
        """The study's total; infinite if only time limits it."""
        budget, points = self.spec.budget, count_points(self.space)
        if self.spec.sampler == "grid":
            return min(budget.trials or points, points)
        return budget.trials or min(points, math.inf if budget.timeout else defaults.TRIALS)

    def column_norms(self, norms: np.ndarray | None, *, limit: bool = False) -> dict[str, float]:
        """From each feature's norm to each source column's."""
        dataset = self.dataset
        if norms is None or dataset is None or len(norms) != len(dataset.sources):
            return {}
        squares: dict[str, float] = {}
        for source, norm in zip(dataset.sources, norms.tolist(), strict=True):
            squares[source] = squares.get(source, 0) + norm**2
        if limit and len(squares) > MOST_PATHS:
            return {}
        return {source: float(f"{square**0.5:.4g}") for source, square in squares.items()}


def stacks(spec: StudySpec, runner: RunnerSpec) -> bool:
    return spec.stacks and runner.devices_per_trial == 1


def make_plan(
    spec: StudySpec, runner: RunnerSpec, folder: StudyFolder, crew: Crew, *, job_id: str
) -> Plan:
    """Also gives the workers their job."""
    if runner.storage:
        from regsearch.tracking.shared_storage import check_driver, with_driver

        check_driver(with_driver(runner.storage))
    data = None
    if spec.data.class_path is None:
        from regsearch.data.load import load_data
        from regsearch.data.store import save_dataset

        data = load_data(spec.data, seed=spec.seed, cross_validate=stacks(spec, runner))
        if faults := _faults(spec, runner, data.dataset):
            raise InputError("\n".join(faults))
        save_dataset(data.dataset, folder.data)
    spec = defaults.with_default_training(spec, data.dataset if data else None)
    rows = (folder.data.absolute(), data.schema.to_json()) if data else ()
    begun = scored_identity(folder)
    norms_after = () if spec.built_in else kept_norm_places(folder, begun)
    crew.pool.start(replace(Job(job_id, spec, *rows), norms_after=norms_after))
    if data and spec.built_in == "mlp":
        description = _describe_mlp(spec, data.dataset)
    else:
        question = Question("trying the model", Describe)
        crew.work([question])
        assert isinstance(question.answer, Description)
        description = question.answer
    description = as_it_began(spec, folder, begun, description)
    return Plan(spec, runner, folder, data, description, norms_after)


def _possible(spec: StudySpec, key: str) -> list[Any]:
    """The values that a built-in module's argument can take; of a range, its ends."""
    name = key.removeprefix("model.")
    match leaves(spec.search or {}).get(key):
        case Fixed(value):
            return [value]
        case Choice(values):
            return list(values)
        case Range(low, high):
            return [low, high]
    if key == "train.max_epochs":
        return [spec.train.max_epochs]
    return [spec.model.init_args.get(name, (KNOBS | ARGUMENTS)[name].default)]


def _faults(spec: StudySpec, runner: RunnerSpec, dataset: Dataset) -> list[str]:
    """What can be seen to be wrong only once the data is read."""
    faults = []
    if len(dataset.folds) > 1 and not stacks(spec, runner):
        faults.append(
            "data.split.folds: only regsearch.MLP, on one device a trial and with no Trainer "
            "arguments but precision and gradient_clip_val, can be cross-validated. Set it to 1."
        )
    if not spec.built_in:
        return faults

    def refuse(key: str, reason: str, harmless: tuple[Any, ...] = ()) -> None:
        if any(value not in (None, 0, *harmless) for value in _possible(spec, key)):
            faults.append(f"{key} {reason}")

    logged = ["val_loss", *(f"val_{name}" for name in METRICS[dataset.task])]
    if spec.objective.metric not in logged:
        faults.append(f"objective: for {dataset.task} it is one of {', '.join(logged)}.")
    if dataset.task == "regression":
        refuse("label_smoothing", "needs classes, but the task is regression.")
        refuse("model.class_weight", "needs classes, but the task is regression.")
        refuse("model.loss", "must be squared_error for regression.", ("squared_error",))
    if dataset.kind == "text":
        refuse("input_scaling", "changes nothing in a bag of words.", ("none",))
    if spec.built_in == "convnet" and dataset.kind != "images":
        faults.append("model: regsearch.ConvNet needs images. For rows, use regsearch.MLP.")
    if spec.built_in == "mlp" and not any(_possible(spec, "model.depth")):
        refuse("dropout", "acts on hidden units, and depth 0 has none. Try input_dropout.")
        refuse("norm", "acts on hidden units, and depth 0 has none.", ("none",))
    return faults


def _describe_mlp(spec: StudySpec, dataset: Dataset) -> Description:
    """We know what each knob touches in our own network, so no worker need try it."""
    space = defaults.default_space(spec, dataset) if spec.search is None else spec.search
    hidden = tuple(f"hidden {i + 1}" for i in range(int(max(_possible(spec, "model.depth")))))
    places = (
        dict.fromkeys(("l0", "l1", "l2", "weight_decay", "max_norm"), (*hidden, "output"))
        | dict.fromkeys(("dropconnect", "weight_averaging"), (*hidden, "output"))
        | dict.fromkeys(("dropout", "norm"), hidden)
        | dict.fromkeys(("input_scaling", "input_noise", "input_dropout", "cutout"), ("inputs",))
        | dict.fromkeys(("mixup", "cutmix"), ("inputs", "labels"))
        | {"label_smoothing": ("labels",)}
    )
    return Description(
        kind="mlp",
        space=space,
        steps=max(_possible(spec, "train.max_epochs")),
        has_test=len(dataset.test) > 0,
        layers={key: places[key] for key in leaves(space) if key in places},
    )

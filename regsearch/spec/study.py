"""The study file as typed records. Paths are absolute once a file is loaded."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from regsearch.spec.space import Space, leaves

# What a stack understands under `train`. Any other Trainer argument needs a Trainer.
STACK_SETTINGS = {"max_epochs", "batch_size", "patience", "precision", "gradient_clip_val"}
STACK_PRECISIONS = (32, "32", "32-true", "bf16", "bf16-mixed")


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Import(Record):
    """Something to build: a dotted name or, from Python, the class or factory itself."""

    class_path: Any
    init_args: dict[str, Any] = {}


class SplitSpec(Record):
    test: float = 0.2
    validation: float = 0.2
    folds: int | Literal["auto"] = "auto"


class DataSpec(Record):
    path: Path | None = None
    builtin: str | None = None
    class_path: Any = None
    init_args: dict[str, Any] = {}
    target: str | None = None
    task: Literal["classification", "regression"] | None = None
    drop: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    text: str | None = None
    group: str | None = None
    time: str | None = None
    test_path: Path | None = None
    split: SplitSpec = SplitSpec()


class TrainSpec(Record):
    # None until resolved: the defaults depend on the model.
    max_epochs: int | None = None
    batch_size: int | None = None
    patience: int | Literal["auto"] | None = "auto"
    # Every other key under `train`: arguments of Lightning's Trainer.
    trainer: dict[str, Any] = {}


class Objective(Record):
    metric: str = "val_loss"
    direction: Literal["minimize", "maximize"] = "minimize"


class Budget(Record):
    trials: int | None = None
    timeout: float | None = None


class StudySpec(Record):
    name: str
    seed: int = 0
    import_root: Path
    data: DataSpec
    model: Import
    # None asks for the default space.
    search: Space | None = None
    train: TrainSpec = TrainSpec()
    objective: Objective = Objective()
    budget: Budget = Budget()
    sampler: Literal["tpe", "random", "grid"] | Import = "tpe"
    pruner: Literal["auto", "none", "median", "hyperband"] | Import = "auto"
    finish: bool = True

    @property
    def built_in(self) -> Literal["mlp", "convnet"] | None:
        names: dict[object, Literal["mlp", "convnet"]] = {
            "regsearch.MLP": "mlp",
            "regsearch.ConvNet": "convnet",
        }
        path = self.model.class_path
        return names.get(path) if isinstance(path, str) else None

    @property
    def stacks(self) -> bool:
        """Whether trials train as one batched network, not each in a Trainer."""
        searched = {key[6:] for key in leaves(self.search or {}) if key.startswith("train.")}
        return (
            self.built_in == "mlp"
            and self.data.class_path is None
            and searched | self.train.trainer.keys() <= STACK_SETTINGS
            and self.train.trainer.get("precision") in (None, *STACK_PRECISIONS)
        )

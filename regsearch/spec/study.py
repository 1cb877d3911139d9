"""The study file as typed records. Paths are absolute once a file is loaded."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from regsearch.spec.fields import Count, Duration, Names, Number
from regsearch.spec.space import Choice, Fixed, Space, leaves

# What a stack understands under `train`. Any other Trainer argument needs a Trainer.
STACK_SETTINGS = {"max_epochs", "batch_size", "patience", "precision", "gradient_clip_val"}
STACK_PRECISIONS = (32, "32", "32-true", "bf16", "bf16-mixed")
BUILTIN_DATA = ("digits", "iris", "wine", "breast_cancer", "diabetes")


class Record(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", coerce_numbers_to_str=True, hide_input_in_errors=True
    )


class Import(Record):
    """Something to build: a dotted name or, from Python, the class or factory itself."""

    class_path: Any = Field(description="The dotted name of a class or a function.")
    init_args: dict[str, Any] = Field(
        default={}, description="Its arguments. A class_path may nest in them."
    )


class SplitSpec(Record):
    test: Annotated[float, Field(ge=0, lt=1), Number] = Field(
        default=0.2, description="The share of rows held out for the verdict; 0 is no test set."
    )
    validation: Annotated[float, Field(gt=0, lt=1), Number] = Field(
        default=0.2, description="The share of rows that score a trial, with one fold."
    )
    folds: Count | Literal["auto"] = Field(
        default="auto", description="Cross-validation folds; 1 is one validation split."
    )


class DataSpec(Record):
    path: Path | None = Field(default=None, description="A csv, tsv, parquet, xlsx or npz file.")
    builtin: str | None = Field(
        default=None, description="One of scikit-learn's bundled data sets."
    )
    class_path: Any = Field(
        default=None, description="A LightningDataModule, or a function that returns the data."
    )
    init_args: dict[str, Any] = Field(default={}, description="The arguments of class_path.")
    target: str | None = Field(default=None, description="The column to predict.")
    task: Literal["classification", "regression"] | None = Field(
        default=None, description="Inferred where it is clear."
    )
    drop: Names = Field(default=(), description="Columns to leave out.")
    categorical: Names = Field(default=(), description="Columns to read as categories.")
    text: str | None = Field(default=None, description="A column of free text.")
    group: str | None = Field(
        default=None, description="A column whose equal values stay in one split."
    )
    time: str | None = Field(default=None, description="A column that orders the splits.")
    test_path: Path | None = Field(
        default=None, description="A file of test rows, instead of split.test."
    )
    split: SplitSpec = SplitSpec()
    numeric: Names = Field(
        default=(), description="Columns to read as numbers; any other cell there is missing."
    )
    missing: Names = Field(default=(), description="More values that stand for no value.")
    decimal: Literal[".", ","] | None = Field(default=None, description="The decimal mark.")
    dayfirst: bool | None = Field(default=None, description="Whether 03/04/2020 is 3 April.")
    yearfirst: bool = Field(default=False, description="Whether 21-04-03 is 3 April 2021.")
    match_case: bool = Field(default=False, description="Whether labels `a` and `A` differ.")
    encoding: str | None = Field(default=None, description="A text file's encoding: cp1252, say.")
    separator: Annotated[str, Field(pattern='^[^"\\r\\n]$')] | None = Field(
        default=None, description="The one character between cells."
    )
    header: Annotated[int, Field(ge=0, le=10**6)] | None = Field(
        default=None, description="The line that holds the column names; 0 if none does."
    )
    skip_lines: tuple[Count, ...] = Field(default=(), description="Line numbers to leave out.")
    keep_totals: bool = Field(default=False, description="Keep rows that sum up the others.")
    sheet: str | None = Field(default=None, description="A workbook's sheet, by name or number.")
    max_categories: Count = Field(default=100, description="The most flags for one column.")
    vocabulary: Count = Field(default=10_000, description="How many words of `text` to use.")


class TrainSpec(Record):
    # None until resolved: the defaults depend on the model.
    max_epochs: Count | None = Field(
        default=None, description="The most epochs a trial trains for."
    )
    batch_size: Count | None = Field(
        default=None, description="Rows in a step; by default it follows the row count."
    )
    patience: Count | Literal["auto"] | None = Field(
        default="auto", description="Stop after this many epochs with no gain; null never stops."
    )
    # Every other key under `train`: arguments of Lightning's Trainer.
    trainer: dict[str, Any] = {}


class Objective(Record):
    metric: str = Field(default="val_loss", description="A metric that the model logs.")
    direction: Literal["minimize", "maximize"] = Field(
        default="minimize", description="Needed where the metric's name doesn't tell."
    )

    def cost(self, value: float | None) -> float:
        """The value with its sign set so that less is better. No value is worst."""
        if value is None:
            return float("inf")
        return value if self.direction == "minimize" else -value


class Layers(Record):
    include: Names = Field(default=(), description="Patterns of the layers that knobs may touch.")
    exclude: Names = Field(default=(), description="Patterns of the layers that knobs spare.")


class Budget(Record):
    trials: Count | None = Field(default=None, description="The study's total, across resumes.")
    timeout: Duration = Field(
        default=None, description="For one invocation: seconds, or 10m, 2h, 1h30m."
    )


class StudySpec(Record):
    name: str = Field(description="Names the study's folder and its MLflow experiment.")
    seed: Annotated[int, Field(ge=0, lt=2**32), Number] = Field(
        default=0, description="Seeds the splits, the sampler and training."
    )
    import_root: Path = Field(description="The folder that class paths are imported from.")
    data: DataSpec
    model: Import
    # None asks for the default space.
    search: Space | None = None
    layers: Layers = Layers()
    train: TrainSpec = TrainSpec()
    objective: Objective = Objective()
    budget: Budget = Budget()
    sampler: Literal["tpe", "random", "grid"] | Import = "tpe"
    pruner: Literal["auto", "none", "median", "hyperband"] | Import = "auto"
    finish: bool = Field(
        default=True, description="Confirm, ablate and build the ensemble after the search."
    )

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
        space = leaves(self.search or {})
        searched = {key[6:] for key in space if key.startswith("train.")}
        precision = space.get("train.precision", Fixed(self.train.trainer.get("precision")))
        choices = precision.values if isinstance(precision, Choice) else ()
        precisions = (precision.value,) if isinstance(precision, Fixed) else choices
        return (
            self.built_in == "mlp"
            and self.data.class_path is None
            and searched | self.train.trainer.keys() <= STACK_SETTINGS
            and all(each in (None, *STACK_PRECISIONS) for each in precisions)
        )

"""The front door for Python: `run` and `load`."""

import json
import os
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from regsearch.errors import InputError
from regsearch.results.folder import StudyFolder
from regsearch.results.summary import Summary
from regsearch.spec.dump import dump_study, restore_study
from regsearch.spec.load import Source, load_runner, load_study
from regsearch.spec.study import StudySpec

if TYPE_CHECKING:
    import optuna
    import pandas as pd

    from regsearch.data.unlike import Unlike
    from regsearch.results.predictor import Predictor
    from regsearch.search.plan import Plan

Which = Literal["best", "ensemble"] | None


class Result:
    """A study's folder, opened."""

    def __init__(self, path: str | os.PathLike[str], spec: StudySpec | None = None) -> None:
        self.path = Path(path).expanduser().absolute()
        self.folder = StudyFolder(self.path)
        # The contents of result.json.
        self.summary: Summary = self.folder.read_summary()
        # Straight after a run this still holds the objects that no file can name.
        self._spec = spec
        self._predictors: dict[Which, Predictor] = {}

    def __repr__(self) -> str:
        return f"regsearch.load({str(self.path)!r})"

    @cached_property
    def study(self) -> "optuna.Study":
        from regsearch.results.journal import open_study

        return open_study(self.folder.journal, self.summary)

    @property
    def best_params(self) -> dict[str, Any]:
        """The winner's resolved values; None is off."""
        return dict(self.folder.winner(self.summary).params)

    def model(self, study: Source | None = None) -> Any:
        """The winner as its own class, ready to predict.

        Give the study again if its code has moved, or if it held objects that no file can name.
        """
        from regsearch.modules.restoring import restore
        from regsearch.results.checkpoint import unpack

        self.folder.winner(self.summary)
        checkpoint = unpack(self.folder.best)
        self.folder.check_best()
        return restore(load_study(study) if study else self.spec, checkpoint)

    @property
    def spec(self) -> StudySpec:
        return self._spec or restore_study(self.folder.read_identity()["study"])

    def predictor(self, model: Which = None) -> "Predictor":
        from regsearch.results.predictor import Predictor

        if model not in self._predictors:
            self._predictors[model] = Predictor(self.folder, self.summary, self.spec, model)
        return self._predictors[model]

    def predict(
        self, rows: Any, model: Which = None, *, encoding: str | None = None
    ) -> "pd.DataFrame":
        """`prediction`, and `proba_<class>` for each class, by default from the recommended model.

        `rows` is a DataFrame of raw rows, an array of images, or the path of a file, which is in
        `encoding`. Cells that are unlike training give an `UnlikeTrainingWarning`, and the result's
        `attrs["unlike"]` counts them by column.
        """
        predictor = self.predictor(model)
        if isinstance(rows, str | os.PathLike):
            from regsearch.data.new_rows import read_new_rows

            rows = read_new_rows(Path(rows).expanduser(), predictor.schema, encoding=encoding)
        return predictor(rows)


def load(path: str | os.PathLike[str]) -> Result:
    """Open a study's folder, such as `runs/credit`."""
    return Result(path)


def run(
    study: Source,
    out: str | os.PathLike[str] = "runs",
    *,
    conf: Source | None = None,
    workers: int | None = None,
    devices: str | Sequence[int] | None = None,
    overrides: Sequence[str] = (),
    quiet: bool = False,
) -> Result:
    """Run or resume a study, given as a file or as a dict of the same shape."""
    began = time.monotonic()
    spec = load_study(study, overrides)
    runner = load_runner(conf, workers=workers, devices=devices)
    from regsearch.console.progress import listening
    from regsearch.console.results import closing_lines
    from regsearch.search.workspace import prepared

    path = Path(out).expanduser() / spec.name
    files = {"resolved.json": json.dumps(dump_study(spec), indent=1)}
    if not isinstance(study, Mapping):
        files[Path(study).name] = Path(study).expanduser().read_text("utf-8", errors="replace")
    with listening(quiet=quiet) as listener:
        with prepared(spec, runner, path.absolute(), listener, most=spec.budget.trials) as ready:
            from regsearch.search.session import Session

            session = Session(*ready, listener, began=began, files=files)
            summary = session.run()
        predicts, place = spec.data.class_path is None, session.mirrors.tracker.place
        listener.end(closing_lines(summary, path, predicts=predicts, place=place))
    return Result(path, spec)


def check(study: Source, *, conf: Source | None = None, overrides: Sequence[str] = ()) -> "Plan":
    """Read the data and try the model, training nothing."""
    spec, runner = load_study(study, overrides), load_runner(conf)
    from regsearch.search.listener import Listener
    from regsearch.search.workspace import prepared

    here = runner.model_copy(update={"cluster": None})
    with (
        tempfile.TemporaryDirectory() as folder,
        prepared(spec, here, Path(folder), Listener(), most=1) as (plan, _),
    ):
        from regsearch.search.algorithms import check_algorithms

        check_algorithms(plan.spec, plan.space, steps=plan.description.steps)
        return plan


def predict_file(
    result: Result,
    source: Path,
    target: Path,
    *,
    model: Which = None,
    keep: Sequence[str] = (),
    encoding: str | None = None,
    allow_unlike: bool = False,
    say: Callable[[str], object] = print,
) -> int:
    """Write predictions for a file's rows, after the columns to `keep`; returns how many."""
    from regsearch.data.names import find_column
    from regsearch.data.new_rows import read_new_rows, write_predictions

    def on_unlike(unlike: Sequence["Unlike"]) -> None:
        whole = [each.message for each in unlike if each.whole]
        if whole and not allow_unlike:
            raise InputError(
                f"{source.name} is unlike the training rows, so its predictions would be far off:\n"
                + "".join(f"  {message}\n" for message in whole)
                + "Write each column as in training, or name the file's encoding with --encoding. "
                "--allow-unlike predicts it as it is."
            )
        say("Some cells are unlike training, so their rows' predictions may be far off:")
        for each in unlike:
            say(f"  {each.message}")

    if target.is_file() and source.exists() and target.samefile(source):
        raise InputError(f"The output would overwrite {source}. Choose another -o.")
    predictor = result.predictor(model)
    rows = read_new_rows(source, predictor.schema, encoding=encoding, say=say)
    kept = [find_column(name, list(getattr(rows, "columns", ())), "--keep") for name in keep]
    predictions = predictor(rows, on_unlike)
    if clashes := [name for name in kept if name in predictions]:
        raise InputError(f"--keep {clashes[0]}: the output has a column of that name already.")
    for name in reversed(dict.fromkeys(kept)):
        predictions.insert(0, name, rows[name])
    write_predictions(predictions, target)
    return len(predictions)

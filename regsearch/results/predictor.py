"""Predictions from a study's saved models."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch

from regsearch.errors import InputError, UnlikeTrainingWarning
from regsearch.results.checkpoint import unpack
from regsearch.results.folder import StudyFolder
from regsearch.results.summary import Summary
from regsearch.spec.study import StudySpec
from regsearch.stack.metrics import predictions_of
from regsearch.stack.plain import PlainMLP

if TYPE_CHECKING:
    import pandas as pd

    from regsearch.data.unlike import Unlike

# Rows go through a network in pieces that stay in the cache.
PIECE_ROWS = 2048


def plain_mlp(checkpoint: Mapping[str, Any]) -> PlainMLP:
    """An `MLP` checkpoint's network, without the wait for Lightning to load."""
    with torch.random.fork_rng(devices=[]):
        network = PlainMLP(checkpoint["hyper_parameters"])
    network.load_state_dict(checkpoint["state_dict"])
    return network.eval()


@torch.inference_mode()
def predict_plain(network: PlainMLP, x: Any) -> np.ndarray:
    """Encoded rows, dense or sparse -> (rows, outputs) probabilities or values."""
    pieces = []
    for start in range(0, max(x.shape[0], 1), PIECE_ROWS):
        piece = x[start : start + PIECE_ROWS]
        rows = torch.tensor(piece if isinstance(piece, np.ndarray) else piece.toarray())
        # In float32, a target far from zero would be rounded to less than the network knows.
        output = network.network(network.scaler(rows.flatten(1))).double()
        pieces.append(predictions_of(network.target.restore(output), network.task))
    return torch.cat(pieces).numpy()


def warn_unlike(unlike: Sequence["Unlike"]) -> None:
    lines = ["Some cells are unlike training, so their rows' predictions may be far off."]
    lines += [each.message for each in unlike]
    warnings.warn("\n  ".join(lines), UnlikeTrainingWarning, stacklevel=4)


class Predictor:
    """Raw rows in, a table of predictions out."""

    def __init__(
        self,
        folder: StudyFolder,
        summary: Summary,
        spec: StudySpec,
        model: Literal["best", "ensemble"] | None,
    ) -> None:
        from regsearch.data.schema import Schema

        model = model or summary.recommended
        if model not in ("best", "ensemble"):
            raise InputError(f"The model is 'best' or 'ensemble'; got {model!r}.")
        folder.winner(summary)
        weights = {folder.best: 1.0}
        if model == "ensemble":
            if summary.ensemble is None:
                raise InputError(
                    f"{folder.path} has no ensemble: only the finish of a study of regsearch's "
                    "own modules makes one."
                )
            weights = {
                folder.path / file: member.weight / len(member.files)
                for member in summary.ensemble.members
                for file in member.files
            }
        checkpoints = [unpack(file) for file in weights]
        if model == "best":
            folder.check_best()
        if checkpoints[0]["regsearch"]["schema"] is None:
            raise InputError(
                "This study's data came from your own class, so regsearch can't read new rows for "
                "it. Take the model with `regsearch.load(folder).model()` and feed it yourself."
            )
        self.schema = Schema.from_json(checkpoints[0]["regsearch"]["schema"])
        self.weights = list(weights.values())
        self.members = [self._member(spec, checkpoint) for checkpoint in checkpoints]

    @staticmethod
    def _member(spec: StudySpec, checkpoint: dict[str, Any]) -> Callable[[Any], np.ndarray]:
        if checkpoint["regsearch"]["kind"] == "mlp":
            return partial(predict_plain, plain_mlp(checkpoint))
        from regsearch.modules.prediction import predict_rows
        from regsearch.modules.restoring import restore

        return partial(predict_rows, restore(spec, checkpoint), checkpoint)

    def __call__(
        self, rows: Any, on_unlike: Callable[[Sequence["Unlike"]], None] = warn_unlike
    ) -> "pd.DataFrame":
        """`attrs["unlike"]` of the result counts the cells that are unlike training, by column."""
        x, unlike = self.schema.read(rows)
        if unlike:
            on_unlike(unlike)
        frame = self._predict(x, getattr(rows, "index", None) if hasattr(rows, "columns") else None)
        counts: dict[str, int] = {}
        for each in unlike:
            counts[each.column] = counts.get(each.column, 0) + each.count
        frame.attrs["unlike"] = counts
        return frame

    def _predict(self, x: Any, index: "pd.Index | None") -> "pd.DataFrame":
        import pandas as pd

        mean = np.zeros((x.shape[0], len(self.schema.classes) or 1))
        for weight, member in zip(self.weights, self.members, strict=True):
            mean += weight * member(x)
        if self.schema.task == "regression":
            return pd.DataFrame({"prediction": mean[:, 0]}, index=index)
        classes = self.schema.classes
        # Each network's probabilities sum to 1 only as nearly as float32 allows.
        mean /= mean.sum(1, keepdims=True)
        frame = pd.DataFrame(mean, index=index, columns=[f"proba_{label}" for label in classes])
        frame.insert(0, "prediction", pd.Index(classes).take(mean.argmax(1)))
        return frame

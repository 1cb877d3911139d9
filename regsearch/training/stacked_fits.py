"""Fits that train in one stack. Member `t·F + f` is fit t on fold f of F."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from regsearch.knobs import METRICS
from regsearch.regularizers.base import Batch
from regsearch.results.checkpoint import pack
from regsearch.stack.losses import class_weights, plain_loss
from regsearch.stack.metrics import measure, predictions_of, weight_metrics
from regsearch.stack.network import forward
from regsearch.stack.plain import mlp_layers
from regsearch.stack.schedule import rate_factor
from regsearch.stack.stack import Stack
from regsearch.training.feed import Feed, PreparedFold
from regsearch.training.messages import Ending, Finished, Fit, Job

# Validation runs in pieces of about this many hidden values, which stay in the cache.
PIECE_VALUES = 2**19


def _network(settings: Mapping[str, Any], fold: PreparedFold, seed: int) -> nn.Sequential:
    torch.default_generator.manual_seed(seed)
    network = mlp_layers(settings)
    if fold.embedding:
        network[0] = fold.embedding
    return network


class StackedFits:
    def __init__(
        self,
        job: Job,
        fits: Sequence[Fit],
        settings: Sequence[dict[str, Any]],
        feed: Feed,
        *,
        seed: int,
        epochs: int,
        dtype: torch.dtype,
        clip: float | None,
    ) -> None:
        self.job, self.feed, self.folds, self.epochs = job, feed, feed.folds, epochs
        self.live = list(zip(fits, settings, strict=True))
        self.shared, self.task = settings[0], settings[0]["task"]
        self.device = feed.rows.device
        weights = None
        if self.task == "classification" and (given := self.shared["class_weight"]) is not None:
            each = [class_weights(given, fold.targets(fold.train).sum(0)) for fold in self.folds]
            weights = torch.stack(each * len(fits))[:, None]  # type: ignore[arg-type]
        self.stack = Stack(
            [
                _network(member, fold, fit.seed + index)
                for fit, member in self.live
                for index, fold in enumerate(self.folds)
            ],
            [member for member in settings for _ in self.folds],
            seed=seed,
            device=self.device,
            dtype=dtype,
            clip=clip,
            class_weights=weights,
        )
        self.epoch = 0
        self.best = {name: tensor.clone() for name, tensor in self.stack.scored().items()}
        self.best_step = {fit.key: 0 for fit in fits}
        self.best_score = {fit.key: math.inf for fit in fits}
        # From the standardized target's squared error to the target's own units.
        self.units = torch.stack([fold.target.spread.double() ** 2 for fold in self.folds])

    def run_epoch(self) -> dict[int, dict[str, float]]:
        """Train, validate and keep the weights of each fit that improved."""
        found = {"train_loss": self._over_folds(self._train())}
        self.epoch += 1
        tensors = self.stack.scored()
        objective = self.job.spec.objective
        # With no validation rows, the latest weights are the ones to keep.
        scores = [-float(self.epoch)] * len(self.live)
        if len(self.folds[0].validation):
            found |= self._validate(tensors)
            scores = [objective.cost(value) for value in found[objective.metric]]
        improved = []
        for index, (fit, _) in enumerate(self.live):
            if scores[index] < self.best_score[fit.key]:
                self.best_score[fit.key], self.best_step[fit.key] = scores[index], self.epoch
                improved.append(index)
        if improved:
            members = self._members(improved)
            for name, tensor in tensors.items():
                self.best[name].index_copy_(0, members, tensor.index_select(0, members))
        return {
            fit.key: {name: values[index] for name, values in found.items()}
            for index, (fit, _) in enumerate(self.live)
        }

    def _train(self) -> Tensor:
        feed, count = self.feed, len(self.live)
        total = torch.zeros(count * len(self.folds), device=self.device)
        batches = feed.epoch(final=None if self.stack.chain.changes_inputs else self.stack.dtype)
        for step, batch in enumerate(batches, self.epoch * feed.steps):
            assert batch.y is not None
            if len(self.folds) > 1:
                batch = Batch(batch.x.repeat(count, 1, 1), batch.y.repeat(count, 1, 1))
            factor = rate_factor(self.shared["schedule"], step, self.epochs * feed.steps)
            total += self.stack.step(batch, factor)
        return total.view(count, -1) / feed.steps

    def _validate(self, tensors: Mapping[str, Tensor]) -> dict[str, list[float]]:
        outputs = self._outputs(tensors)
        losses = [
            plain_loss(output, fold.targets(fold.validation)[None], task=self.task)
            for fold, output in zip(self.folds, outputs, strict=True)
        ]
        found = {"val_loss": self._over_folds(torch.stack(losses, 1))}
        metric = self.job.spec.objective.metric
        if metric not in found:
            name = metric.removeprefix("val_")
            each = [
                [measure([name], p, self.feed.rows.y[fold.validation])[name] for p in predictions]
                for fold, predictions in zip(self.folds, self._predictions(outputs), strict=True)
            ]
            found[metric] = [sum(values) / len(values) for values in zip(*each, strict=True)]
        return found

    def _outputs(self, tensors: Mapping[str, Tensor]) -> list[Tensor]:
        """For each fold, (fits, its validation rows, outputs), always in full precision."""
        outputs = []
        for index, fold in enumerate(self.folds):
            own = {name: tensor[index :: len(self.folds)] for name, tensor in tensors.items()}
            count = len(next(iter(own.values())))
            size = max(256, PIECE_VALUES // (count * self.shared["width"]))
            sparse = fold.rows.sparse and not self.shared["bins"]
            pieces = [
                forward(
                    self.stack.layers,
                    own,
                    fold.rows.compressed(rows) if sparse else fold.inputs(rows)[None],
                )
                for rows in fold.validation.split(size)
            ]
            outputs.append(torch.cat(pieces, 1))
        return outputs

    def _predictions(self, outputs: Sequence[Tensor]) -> list[Tensor]:
        return [
            predictions_of(fold.target.restore(output.double()), self.task)
            for fold, output in zip(self.folds, outputs, strict=True)
        ]

    def _over_folds(self, losses: Tensor) -> list[float]:
        """(fits, folds) -> each fit's mean."""
        return (losses * self.units).mean(1).tolist()

    def _members(self, fits: Sequence[int]) -> Tensor:
        folds = len(self.folds)
        members = [fit * folds + fold for fit in fits for fold in range(folds)]
        return torch.tensor(members, device=self.device)

    def leave(self, endings: Mapping[int, Ending]) -> Iterator[Finished]:
        """Hand in the fits that have ended, by key, and go on without them."""
        staying = []
        for index, (fit, _) in enumerate(self.live):
            if fit.key not in endings:
                staying.append(index)
            elif endings[fit.key] in ("pruned", "diverged"):
                best_step = self.best_step[fit.key] or None
                yield Finished(fit.key, endings[fit.key], self.epoch, best_step)
            else:
                yield self._finished(index, endings[fit.key])
        if endings and staying:
            members = self._members(staying)
            self.stack.keep(members)
            self.best = {name: tensor[members] for name, tensor in self.best.items()}
            self.live = [self.live[index] for index in staying]

    def _finished(self, index: int, ending: Ending) -> Finished:
        fit, settings = self.live[index]
        folds = len(self.folds)
        best = {name: t[index * folds : (index + 1) * folds] for name, t in self.best.items()}
        weights = [best[name] for name, role in self.stack.roles.items() if role == "weight"]
        metrics = weight_metrics(weights)
        metrics["weight_norm"] /= math.sqrt(folds)
        predictions = None
        if len(self.folds[0].validation):
            pooled = torch.cat(self._predictions(self._outputs(best)), 1)[0]
            truth = self.feed.rows.y[torch.cat([fold.validation for fold in self.folds])]
            measured = measure(METRICS[self.task], pooled, truth)
            metrics |= {f"val_{name}": value for name, value in measured.items()}
            predictions = pooled.cpu().numpy()
        checkpoints = tuple(
            pack(
                fold.scaler.state_dict(prefix="scaler.")
                | fold.target.state_dict(prefix="target.")
                | self.stack.layers.state_dict(prefix="network.")
                | {f"network.{name}": tensor[place] for name, tensor in best.items()},
                kind="mlp",
                hparams=settings,
                params=fit.params,
                schema=self.job.schema,
            )
            for place, fold in enumerate(self.folds)
        )
        return Finished(
            fit.key,
            ending,
            self.epoch,
            self.best_step[fit.key],
            checkpoints,
            predictions,
            metrics,
            self._input_norms(weights[0]).cpu().numpy(),
        )

    def _input_norms(self, first: Tensor) -> Tensor:
        """(folds, units, inputs) -> (features,). A feature's bins count as its own weights."""
        squares = first.square().sum(1)
        features = self.shared["in_features"]
        if embedding := self.folds[0].embedding:
            owners = embedding.columns.to(self.device).repeat(self.shared["bins"])
            squares = squares[:, :features].index_add(1, owners, squares[:, features:])
        return squares.sqrt().mean(0)

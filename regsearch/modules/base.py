"""`RegularizedModule`: bring a network, inherit every knob."""

from collections.abc import Mapping
from typing import Any

import torch
from pytorch_lightning import Callback
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torch.func import functional_call

from regsearch.errors import InputError
from regsearch.knobs import BUILT_IN
from regsearch.modules.callback import Regularize
from regsearch.modules.dropout import dropout_places
from regsearch.modules.epochs import BestEpoch, EpochScores
from regsearch.modules.fit import Fit, restructure
from regsearch.modules.inputs import IMAGE_KNOBS, as_images, from_images
from regsearch.modules.layers import Layers, kind_of
from regsearch.modules.norms import added_in, norm_places
from regsearch.modules.preprocessing import PreprocessingModule, as_targets, split_batch
from regsearch.modules.survey import NEEDS_BATCH
from regsearch.regularizers.base import Batch
from regsearch.stack.losses import dense_targets, training_loss
from regsearch.stack.schedule import rate_factor
from regsearch.tracing.flow import Flow

# With a target's mean this many spreads from zero, float32 would round away what was learned.
FAR_FROM_ZERO = 1e4


class RegularizedModule(PreprocessingModule):
    """Trains `self.network` on `(x, y)` batches, under any of the knobs.

        class Mine(RegularizedModule):
            def __init__(self, hidden=64, **knobs):
                super().__init__(task="classification", **knobs)
                self.network = nn.Sequential(nn.Linear(20, hidden), nn.ReLU(), nn.Linear(hidden, 3))

    `y` holds class numbers, class probabilities or values. The network maps scaled inputs to
    (rows, outputs): logits, or the standardized target.

    Args:
        network: Or assign `self.network` later.
        task: "classification" or "regression". By default regression if `out_features` is 1.
        patience: Stop after this many validations without a better `val_loss`, and end with the
            best weights.
        seed: Gives each regularizer a random stream of its own.
        **knobs: Any that `regsearch knobs` lists; `lr`, `optimizer`, `momentum`, `beta2`,
            `schedule`, `loss` and `class_weight`; `include` and `exclude`, as in `Regularize`.
    """

    def __init__(
        self,
        network: nn.Module | None = None,
        *,
        task: str | None = None,
        out_features: int | None = None,
        patience: int | None = None,
        seed: int | None = None,
        **knobs: Any,
    ) -> None:
        options = {"task": task, "out_features": out_features, "patience": patience, "seed": seed}
        super().__init__(options | knobs)
        if network is not None:
            self.network = network
        self._fit: Fit | None = None
        self._scores = EpochScores(self.task)
        self._outputs: int | None = out_features
        self.has_its_norms = self._prepared = self._augmented = False

    def _settings_changed(self, names: set[str]) -> None:
        super()._settings_changed(names)
        self._scores.task = self.task
        self.has_its_norms &= not names

    def _restructure(self, state: Mapping[str, Any] | None = None) -> None:
        """On first use, since a subclass builds its network after our `__init__` has ended.

        What the layers alone don't show is seen in a saved `state`, or when a fit starts.
        """
        if self.has_its_norms or not hasattr(self, "network"):
            return
        settings = self.settings
        layers = Layers(self, settings["include"], settings["exclude"])
        if dropout_places(layers) is None:
            settings["dropout"] = None
        if state is not None:
            layers.flow = Flow(hidden=added_in(layers, state))
        if settings["norm"] is None or kind_of(self) in BUILT_IN or norm_places(layers) is not None:
            restructure(layers, settings)
            self.has_its_norms = True

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        self._restructure()
        return super().state_dict(*args, **kwargs)

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        self._restructure(state_dict)
        return super().load_state_dict(state_dict, *args, **kwargs)

    def prepare_to_be_watched(self) -> None:
        """Let a training step run with no knobs and no Trainer. The caller undoes this."""
        self._fit, self.has_its_norms, self._prepared = None, True, True
        self._scores = EpochScores(self.task)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_fit": None}

    def forward(self, x: Tensor) -> Tensor:
        """Raw features -> logits, or values in the target's own units."""
        output = self.run_network(self.scale(x))
        if self.task != "regression":
            return output
        # A graph that is being exported or compiled can't branch on a tensor's value.
        eager = not torch.compiler.is_compiling()
        far = eager and self.target.mean.abs() > FAR_FROM_ZERO * self.target.spread
        return self.target.restore(output.double() if far else self._widen(output))

    def run_network(self, x: Tensor) -> Tensor:
        """The network on scaled inputs. In training, `l0` and `dropconnect` act here."""
        self._restructure()
        if not self.has_its_norms:
            raise InputError(f"norm {NEEDS_BATCH.format(type(self).__name__)}")
        if self._fit and self._fit.perturbed and self.trainer.training:
            return functional_call(self.network, self._fit.perturbed_weights(), (x,))
        return self.network(x)

    def training_batch(self, batch: Any) -> tuple[Tensor, Tensor]:
        """`(x, y)` -> scaled, augmented inputs, and probabilities or the standardized target."""
        if not self._prepared:
            raise InputError(
                f"{type(self).__name__} trains in a Trainer, and its `configure_callbacks` must "
                "include those of `super().configure_callbacks()`."
            )
        x, y = split_batch(batch)
        x, y = self.scale(x), as_targets(y, self.task)
        y = self.target(y) if self.task == "regression" else self._probabilities(x, y)
        self._augmented = True
        # Lightning's tuners take the callbacks away while they try out rates and batch sizes.
        if self._fit is None or not self._fit.chain.uses("augment"):
            return x, y
        chain = self._fit.chain
        if not chain.changes_inputs:
            return x, chain.augment(Batch(x, y[None])).y[0]  # type: ignore[index]
        flow = self._fit.layers.flow
        axes = flow.images.sites[0].axes if flow and flow.images.sites else ""
        axes = axes if len(axes) == x.dim() else ""
        for knob in filter(chain.__contains__, IMAGE_KNOBS):
            if not axes and x.dim() != 4:
                raise InputError(f"{knob} needs images; the inputs have shape {tuple(x.shape)}.")
            if self.task == "regression" and y.shape[1] > 1:
                raise InputError(f"{knob} would move the images and not their target.")
        if not x.is_floating_point():
            raise InputError(f"Knobs that change the inputs need floats; got {x.dtype}.")
        changed = chain.augment(Batch(as_images(x.to_dense(), axes)[None], y[None]))
        assert changed.y is not None
        return from_images(changed.x[0], axes).to(x.dtype), changed.y[0]

    def _probabilities(self, x: Tensor, y: Tensor) -> Tensor:
        if self._outputs is None:
            # Labels are mixed before the network runs, so it is asked once for its classes.
            modes = {layer: layer.training for layer in self.network.modules()}
            with torch.no_grad():
                self._outputs = self._as_rows(self.network.eval()(x), y).shape[1]
            for layer, mode in modes.items():
                layer.training = mode
        try:
            return dense_targets(y, self._outputs)
        except RuntimeError as error:
            if not len(wrong := y[(y < 0) | (y >= self._outputs)]):
                raise
            raise InputError(
                f"Labels must be class numbers from 0 to {self._outputs - 1}; got {wrong[0]}."
            ) from error

    @staticmethod
    def _widen(output: Tensor) -> Tensor:
        return output.float() if output.element_size() < 4 else output

    def _as_rows(self, output: Tensor, y: Tensor) -> Tensor:
        """(rows, outputs), checked: broadcasting would turn a wrong shape into a wrong loss."""
        rows = self._widen(output.reshape(len(output), -1))
        if self.task == "classification" and (output.dim() != 2 or output.shape[1] < 2):
            raise InputError(
                "Classification needs outputs of shape (rows, classes), with 2 classes or more; "
                f"got {tuple(output.shape)}. For values, pass task='regression'."
            )
        if y.dim() > 1 and y.shape != rows.shape:
            raise InputError(
                f"Outputs and targets must match; got {tuple(rows.shape)} and {tuple(y.shape)}."
            )
        return rows

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        x, y = self.training_batch(batch)
        output = self._as_rows(self.run_network(x), y)
        loss = training_loss(
            output[None],
            y[None],
            task=self.task,
            loss=self._settings["loss"],
            weights=self.weights_of_classes(output.shape[1]),
        )[0]
        in_units = loss.detach() * self.target.spread**2 if self.task == "regression" else loss
        self._scores.add_training(in_units, len(y))
        return loss

    def on_train_batch_end(self, *args: Any, **kwargs: Any) -> None:
        if not self._augmented and self._fit and self._fit.chain.uses("augment"):
            raise InputError(
                f"{type(self).__name__}.training_step must get its inputs and targets from "
                "`self.training_batch(batch)`, or the knobs that change them do nothing."
            )

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._score(batch, dataloader_idx)

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._score(batch, dataloader_idx)

    def _score(self, batch: Any, loader: int) -> None:
        x, y = split_batch(batch)
        y = as_targets(y, self.task)
        self._scores.add_scored(loader, self._as_rows(self(x), y), y)

    def predict_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> Tensor:
        return self(batch[0] if isinstance(batch, tuple | list) else batch)

    def prepare_fit(self) -> None:
        """`Regularize` calls this once the network is built, before the optimizer is."""
        name = type(self).__name__
        if not hasattr(self, "network"):
            raise InputError(f"{name} has no network: set `self.network`, or pass `network=`.")
        if type(self).forward is not RegularizedModule.forward:
            raise InputError(
                f"{name} overrides `forward`, which training doesn't call. Move that code into "
                "`self.network`."
            )
        self._fit_from_loader()
        self._prepared = True

    def configure_callbacks(self) -> list[Callback]:
        # A `Regularize` that the Trainer already has passes its knobs to this module, and serves.
        present = any(isinstance(c, Regularize) for c in self.trainer.callbacks)  # type: ignore[attr-defined]
        callbacks: list[Callback] = [self._scores] if present else [Regularize(), self._scores]
        if (patience := self._settings["patience"]) is not None:
            callbacks.append(BestEpoch(patience))
        return callbacks

    def configure_optimizers(self) -> OptimizerLRScheduler:
        settings = self.settings
        rate, momentum, schedule = settings["lr"], settings["momentum"], settings["schedule"]
        optimizer: torch.optim.Optimizer
        if settings["optimizer"] == "sgd":
            optimizer = torch.optim.SGD(self.parameters(), rate, momentum)
        else:
            # Lightning can't clip fp16 gradients for a fused optimizer.
            fused = self.device.type in ("cpu", "cuda") and (
                self._trainer is None or self.trainer.precision != "16-mixed"
            )
            betas = (float(momentum), float(settings["beta2"]))
            optimizer = torch.optim.AdamW(
                self.parameters(), rate, betas, weight_decay=0, fused=fused
            )
        if schedule == "constant":
            return optimizer
        steps = self.trainer.estimated_stepping_batches
        if not 0 < steps < float("inf"):
            raise InputError(f"schedule={schedule!r} needs the Trainer's max_epochs or max_steps.")
        course = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: rate_factor(schedule, step, int(steps))
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": course, "interval": "step"}}

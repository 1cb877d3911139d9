"""`Regularize`: the knobs, on a LightningModule that knows nothing of them."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from torch import nn
from torch.optim import Optimizer

from regsearch.errors import InputError
from regsearch.knobs import BUILT_IN, KNOBS, check_values
from regsearch.modules.fit import Fit, add_gates, restructure
from regsearch.modules.inputs import INPUT_KNOBS
from regsearch.modules.layers import Layers, Patterns, as_list, is_ours, kind_of
from regsearch.modules.loaders import first_batch
from regsearch.modules.patching import is_named, overrides, wrap
from regsearch.modules.survey import check_reach, flow_of
from regsearch.modules.weights import find_weights
from regsearch.stack.metrics import weight_metrics
from regsearch.tracing.flow import Flow

# These copy the module in their own `setup`, which comes before its layers are final.
_AVERAGING = ("StochasticWeightAveraging", "WeightAveraging")


def _outline(module: nn.Module) -> list[str]:
    return [type(module).__qualname__, *Layers(module).weighted()]


class Regularize(Callback):
    """Regularize any module, from `pytorch_lightning` or `lightning.pytorch`.

        Trainer(callbacks=[Regularize(l1=1e-5, dropout=0.2, max_norm=3)]).fit(module)

    A knob that is None leaves the model as it came. A value, 0 too, replaces the model's own.
    Throughout a fit, `module.state_dict()` holds the weights that validation scores, under their
    ordinary keys; afterwards the module itself does.

    Args:
        include: Glob patterns over layer names: touch only these layers, and those inside them.
        exclude: Likewise, the layers to leave as they came.
        seed: Gives the noise that this callback adds streams of its own.
        **knobs: Any of those that `regsearch knobs` lists.
    """

    # Lightning skips a hook that is None, which saves about 2% of a small model's step.
    on_before_zero_grad = on_before_backward = on_train_batch_end = None  # type: ignore[assignment]

    def __init__(
        self,
        *,
        include: Patterns = None,
        exclude: Patterns = None,
        seed: int | None = None,
        **knobs: Any,
    ) -> None:
        check_values(knobs)
        if needy := [
            name
            for name, value in knobs.items()
            if "other" not in KNOBS[name].models
            and value not in (None, 0, "none", KNOBS[name].default)
        ]:
            raise InputError(
                f"{', '.join(needy)} needs the module's help, which a callback can't give. "
                "Pass it to regsearch.MLP, regsearch.ConvNet or a subclass of "
                "regsearch.RegularizedModule."
            )
        self.include, self.exclude = as_list(include) or None, as_list(exclude) or None
        self.seed = seed
        self.knobs = {name: value for name, value in knobs.items() if value is not None}
        self._undo = ExitStack()
        self._fit: Fit | None = None
        # The state from a checkpoint, until a fit takes it; and that of the last fit, at its end.
        self._loaded: dict[str, Any] = {}
        self._final: dict[str, Any] = {}
        self._backwards = 0
        # What was last seen on a batch, and the outline of the module that it was seen in.
        self.flow: Flow | None = None
        self._watched: list[str] = []

    def apply(self, module: nn.Module, batch: Any = None) -> None:
        """Make the lasting changes, to norms and dropout rates, with no Trainer.

        A state dict saved under these knobs then loads. Applying them again changes nothing.
        A training `batch` shows where they go. It is needed only where the layers alone don't,
        and this callback hasn't seen a module of the same class and layers train.
        """
        self._remember(module, flow_of(module, batch))
        if is_ours(module):
            module.configure_knobs(**self._given())
        self._restructure(module, self.settings_for(module))

    def _remember(self, module: nn.Module, flow: Flow | None) -> None:
        if flow:
            self.flow, self._watched = flow, _outline(module)

    def _restructure(self, module: nn.Module, knobs: Mapping[str, Any]) -> None:
        layers = self._layers(module)
        if self._watched == _outline(module):
            layers.flow = self.flow
            layers.refresh()
        # What acts on the inputs leaves nothing lasting, and is checked at the first step.
        check_reach(layers, {k: v for k, v in knobs.items() if k not in INPUT_KNOBS})
        restructure(layers, knobs)

    def _given(self) -> dict[str, Any]:
        options = {"include": self.include, "exclude": self.exclude, "seed": self.seed}
        return self.knobs | {name: value for name, value in options.items() if value is not None}

    def settings_for(self, module: nn.Module) -> Mapping[str, Any]:
        return module.settings if is_ours(module) else self._given()

    def _layers(self, module: nn.Module) -> Layers:
        settings = self.settings_for(module)
        return Layers(module, settings.get("include"), settings.get("exclude"))

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._detach()
        self._loaded = {}

        def then_prepare(build: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
            self._undo.close()
            build(*args, **kwargs)
            self._prepare(trainer, pl_module, stage)

        # The module may yet build layers, and no hook of ours comes between that and the loading
        # of a checkpoint or the making of the optimizer.
        last = "configure_model" if overrides(pl_module, "configure_model") else "setup"
        wrap(self._undo, pl_module, last, then_prepare)

    def _prepare(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        """Change the layers. In a fit, everything else waits for the first training step."""
        before = list(module.modules())
        if is_ours(module):
            module.configure_knobs(**self._given())
            if stage == "fit":
                module.prepare_fit()
        settings = self.settings_for(module)
        if settings.get("norm") is not None and kind_of(module) not in BUILT_IN:
            # The step may need what only a running fit has. The layers may then still tell.
            with suppress(InputError):
                self._remember(module, flow_of(module, first_batch(trainer, module, stage)))
            seen = self._watched == _outline(module)
            self._restructure(module, settings if seen else {**settings, "dropout": None})
        if stage != "fit":
            restructure(self._layers(module), {"dropout": settings.get("dropout")})
            return
        spawned = "MultiProcessing" in type(trainer.strategy.launcher).__name__
        if spawned and list(module.modules()) != before:
            raise InputError(
                "norm changes layers, and this strategy trains a copy of the module in another "
                "process. Call `regularize.apply(module, batch)` before the fit."
            )
        if is_ours(module) and settings["l0"]:
            add_gates(self._undo, self._layers(module))
        for callback in trainer.callbacks:  # type: ignore[attr-defined]
            if is_named(callback, *_AVERAGING):
                callback.setup(trainer, module, stage)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        settings = self.settings_for(pl_module)
        self._final, self._backwards = {}, 0
        self._fit = Fit(
            self._undo, trainer, self._layers(pl_module), settings, settings.get("seed")
        )
        self.load_state_dict(self._loaded)

    def on_train_batch_start(self, *args: Any, **kwargs: Any) -> None:
        if self._fit:
            self._fit.follow_optimizers()

    def on_after_backward(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._backwards += 1

    def on_before_optimizer_step(
        self, trainer: Trainer, pl_module: LightningModule, optimizer: Optimizer
    ) -> None:
        backwards, self._backwards = self._backwards, 0
        if self._fit and backwards and pl_module.automatic_optimization:
            self._fit.penalize(optimizer, min(backwards / trainer.accumulate_grad_batches, 1))

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._fit:
            self._fit.scoring.swap_in()

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._log_sparsity(pl_module)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._fit:
            self._fit.scoring.swap_out()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.enable_validation:
            self._log_sparsity(pl_module)

    def _log_sparsity(self, module: LightningModule) -> None:
        settings = self.settings_for(module)
        if not (settings.get("l1") or settings.get("l0")):
            return
        weights = self._fit.weights if self._fit else find_weights(self._layers(module))
        scored = self._fit.scoring.scored() if self._fit else {}
        values = [scored.get(w, w.tensor) for w in weights if w.role == "weight"]
        module.log("sparsity", weight_metrics(values)["sparsity"], sync_dist=True)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._detach()

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        self._detach()

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._detach()

    def _detach(self) -> None:
        """Leave the scored weights in the module, and nothing else of ours."""
        fit, self._fit = self._fit, None
        with self._undo:
            if fit:
                self._remember(fit.layers.module, fit.layers.flow)
                fit.scoring.swap_in()
                self._final = fit.state_dict()

    def state_dict(self) -> dict[str, Any]:
        return self._fit.state_dict() if self._fit else self._final

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._loaded = state_dict
        if self._fit and state_dict:
            self._fit.load_state_dict(state_dict)
            self._loaded = {}

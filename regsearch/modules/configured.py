"""The half of `RegularizedModule` that keeps its settings, and brings them back on loading."""

import copy
import inspect
from collections.abc import Mapping
from typing import Any, ClassVar

from pytorch_lightning import LightningModule

from regsearch.knobs import ModelKind
from regsearch.modules.settings import (
    TABLE,
    defaults,
    outermost_arguments,
    resolve,
    takes_any_keyword,
)


class ConfiguredModule(LightningModule):
    regsearch_kind: ClassVar[ModelKind] = "subclass"

    def __init__(self, given: Mapping[str, Any]) -> None:
        super().__init__()
        self._settings = resolve(self.regsearch_kind, defaults(self.regsearch_kind), given)
        self._configured: dict[str, Any] = {}
        self._log_hyperparams = True
        own = outermost_arguments(self)
        # What a subclass passes up beside its **kwargs mustn't come back to it through them.
        named = inspect.signature(type(self).__init__).parameters
        self._pinned = {
            name
            for name, value in given.items()
            if value is not None and name not in own and name not in named
            if takes_any_keyword(type(self))
        }
        self._save(
            self._settings | {k: v for k, v in own.items() if v is not None or k not in TABLE}
        )
        # Lightning's learning-rate finder leaves its answer in `hparams`.
        self._rate_is_hparam = self.hparams.get("lr") == self._settings["lr"]

    def _save(self, values: Mapping[str, Any]) -> None:
        self.hparams.update({k: v for k, v in values.items() if k not in self._pinned})
        self._hparams_initial = copy.copy(self.hparams)

    @property
    def settings(self) -> dict[str, Any]:
        """Every knob and argument that applies to this module, with defaults filled in."""
        return self._settings | ({"lr": self.hparams["lr"]} if self._rate_is_hparam else {})

    @property
    def task(self) -> str:
        return self._settings["task"]

    def configure_knobs(self, **knobs: Any) -> None:
        """Set knobs and arguments after construction, as if `__init__` had passed them on."""
        before = self.settings
        self._settings = resolve(self.regsearch_kind, before, knobs)
        values = {name: self._settings[name] for name in knobs if name in self._settings}
        self._configured |= values
        self._save(values)
        self._settings_changed({name for name in values if values[name] != before[name]})

    def _settings_changed(self, names: set[str]) -> None:
        pass

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["configured_knobs"] = self._configured

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Bring back the settings that `load_from_checkpoint` couldn't pass to `__init__`."""
        if self._trainer is not None:
            return
        saved = checkpoint.get("hyper_parameters", {})
        named = inspect.signature(type(self).__init__).parameters
        missed = {} if takes_any_keyword(type(self)) else saved
        missed = {k: v for k, v in missed.items() if k in self._settings and k not in named}
        self.configure_knobs(**missed | checkpoint.get("configured_knobs", {}))

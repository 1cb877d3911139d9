"""What `MLP` and `ConvNet` share: a network that is built from the settings."""

from typing import Any

from torch import nn

from regsearch.knobs import KNOBS
from regsearch.modules.base import RegularizedModule
from regsearch.modules.norms import guard_lone_rows

_SHAPING = {
    *("in_features", "in_channels", "out_features", "numeric"),
    *("width", "depth", "activation", "bins", "norm"),
    *(name for name, knob in KNOBS.items() if knob.adjusts == "norm"),
}


class BuiltInModule(RegularizedModule):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self._build(network=True)

    def _layers(self) -> nn.Sequential:
        raise NotImplementedError

    def _build(self, *, network: bool) -> None:
        self._make_scaler(self._settings.get("in_channels") or self._settings["in_features"])
        if network:
            self.network = self._layers().to(self.target.mean).train(self.training)
            self._outputs = self._settings["out_features"]
            guard_lone_rows(self.network)

    def _scaling(self) -> str:
        # Even "none" has a scaler here, which fills in missing values.
        return self._settings["input_scaling"] or "standard"

    def _settings_changed(self, names: set[str]) -> None:
        if names & _SHAPING:
            self.scaler = nn.Identity()
        super()._settings_changed(names)
        self._build(network=bool(names & _SHAPING))

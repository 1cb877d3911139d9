"""A small convolutional network for images of any size."""

from typing import Any

from torch import Tensor, nn

from regsearch.errors import InputError
from regsearch.knobs import ARGUMENTS
from regsearch.modules.built_in import BuiltInModule
from regsearch.stack.plain import DropoutSite, activation_layers

# The head sees a grid of this side, whatever the image's size. Averaging down to one place would
# lose the layout, which a shallow network can't see any other way.
GRID = 4
# Channels double with each block, this many times at most.
DOUBLINGS = 3


class ConvNet(BuiltInModule):
    """Blocks of two 3×3 convolutions and a max-pool, then one dense hidden layer.

    Images are (B, C, H, W), or (B, H, W) with one channel, as floats or uint8. Each channel is
    standardized.

    Args:
        out_features: The number of classes, or of targets.
        task: "classification" or "regression". By default regression if `out_features` is 1.
        width: Channels in the first block. The dense layer has four times as many units.
        depth: Blocks; each halves the image's sides.
        **knobs: Everything else that `RegularizedModule` takes.
    """

    regsearch_kind = "convnet"

    def __init__(
        self,
        in_channels: int,
        out_features: int,
        *,
        task: str | None = None,
        width: int = 32,
        depth: int = ARGUMENTS["depth"].default,
        activation: str = ARGUMENTS["activation"].default,
        lr: float = ARGUMENTS["lr"].default,
        patience: int | None = None,
        seed: int | None = None,
        **knobs: Any,
    ) -> None:
        super().__init__(
            in_channels=in_channels,
            out_features=out_features,
            task=task,
            width=width,
            depth=depth,
            activation=activation,
            lr=lr,
            patience=patience,
            seed=seed,
            **knobs,
        )

    def _layers(self) -> nn.Sequential:
        settings = self._settings
        channels, width = settings["in_channels"], settings["width"]
        layers: list[nn.Module] = []
        for block in range(settings["depth"]):
            for _ in range(2):
                wider = width * 2 ** min(block, DOUBLINGS)
                convolution = nn.Conv2d(channels, wider, 3, padding=1)
                # PyTorch's default shrinks the signal at each layer, and a deep net starts slowly.
                nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")
                channels = wider
                layers += [convolution, *activation_layers(settings, channels, spatial=2)]
            layers += [nn.MaxPool2d(2, ceil_mode=True), DropoutSite()]
        return nn.Sequential(
            *layers,
            nn.AdaptiveAvgPool2d(GRID),
            nn.Flatten(),
            nn.Linear(channels * GRID**2, 4 * width),
            *activation_layers(settings, 4 * width),
            DropoutSite(),
            nn.Linear(4 * width, settings["out_features"]),
        )

    def _fit_inputs(self, x: Tensor) -> None:
        super()._fit_inputs(self._arrange(x))

    def _arrange(self, x: Tensor) -> Tensor:
        channels = self._settings["in_channels"]
        images = x[:, None] if x.dim() == 3 else x
        if images.dim() != 4 or images.shape[1] != channels:
            raise InputError(f"Images must have shape (B, {channels}, H, W); got {tuple(x.shape)}.")
        return images

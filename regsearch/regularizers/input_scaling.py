"""Scaling of inputs and targets, fitted on training rows and kept in the checkpoint."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

# Robust scaling squeezes outliers smoothly into ±CLIP (Holzmüller, Grinsztajn and Steinwart 2024).
CLIP = 3.0
# Winsorized scaling standardizes as if this share at each end were cut back, and squeezes less.
TAIL, WIDE_CLIP = 0.01, 6.0
QUANTILES = 128
# No scaled input is larger than this, so that one wild value can't overflow a network.
LARGEST = 1e6
# Statistics are taken from at most about this many values, but from at least this many rows.
SAMPLE_VALUES, SAMPLE_ROWS = 2_000_000, 20_000


def sample_stride(rows: int, values_a_row: int) -> int:
    """Fit on every so-many-th row."""
    return max(1, rows // max(SAMPLE_ROWS, SAMPLE_VALUES // values_a_row))


def quantiles(x: Tensor, levels: Tensor) -> Tensor:
    """(rows, d), (n,) -> (n, d), ignoring NaN. `torch.nanquantile` refuses large inputs."""
    ordered = x.T.contiguous().sort(-1).values.T
    place = levels[:, None].to(x) * ((~x.isnan()).sum(0) - 1).clamp(min=0)
    below, above = ordered.gather(0, place.floor().long()), ordered.gather(0, place.ceil().long())
    return below.lerp(above, place.frac()).nan_to_num(0)


class InputScaler(nn.Module):
    """Scales axis 1 of (B, features) or (B, channels, ...), and fills in missing values.

    Features not listed in `numeric` are 0/1 flags and stay as they are. One that was constant in
    training becomes 0, so that a category first seen later has no effect.
    """

    fitted: Tensor
    fill: Tensor
    center: Tensor
    factor: Tensor
    numeric: Tensor
    knots: Tensor
    rotation: Tensor

    def __init__(self, features: int, method: str, numeric: Sequence[int] | None = None) -> None:
        super().__init__()
        self.method = method
        mask = torch.zeros(features, dtype=torch.bool)
        mask[slice(None) if numeric is None else list(numeric)] = True
        self.register_buffer("numeric", mask, persistent=False)
        self.register_buffer("fitted", torch.tensor(False))
        self.register_buffer("fill", torch.zeros(features))
        self.register_buffer("center", torch.zeros(features))
        self.register_buffer("factor", torch.ones(features))
        if method == "quantile":
            self.register_buffer("knots", torch.linspace(-3, 3, QUANTILES).repeat(features, 1))
        if method == "whiten":
            self.register_buffer("rotation", torch.eye(features))

    @torch.no_grad()
    def fit(self, x: Tensor) -> None:
        features = len(self.center)
        if x.shape[1] != features and self.method == "whiten":
            x = x.flatten(1)
        elif x.shape[1] != features:
            # Images that the network flattens. Their pixels share one scale, or a corner that is
            # nearly always blank would be blown up.
            draws = torch.randint(x.numel(), (4096,), generator=torch.Generator().manual_seed(0))
            x = x.flatten()[draws, None]
        x = x.movedim(1, -1).flatten(0, -2).to(self.center.device, torch.float64)
        mean = x.nanmean(0).nan_to_num(0)
        filled = torch.where(x.isnan(), mean, x)
        low, high = filled.amin(0), filled.amax(0)
        fill, center = mean, mean
        spread = (x - mean).square().nanmean(0).sqrt()
        if self.method == "minmax":
            center, spread = low, high - low
        elif self.method == "robust":
            lower, fill, upper = quantiles(x, torch.tensor([0.25, 0.5, 0.75]))
            center, spread = fill, torch.where(upper > lower, upper - lower, (high - low) / 2)
        elif self.method == "winsorized":
            lower, upper = quantiles(x, torch.tensor([TAIL, 1 - TAIL]))
            cut = x.clamp(lower, upper)
            fill = center = cut.nanmean(0).nan_to_num(0)
            spread = (cut - center).square().nanmean(0).sqrt().where(upper > lower, spread)
        elif self.method == "quantile":
            levels = (torch.arange(QUANTILES) + 0.5) / QUANTILES
            self.knots.copy_(quantiles((x - mean) / spread, levels).T)
        scaled = self.numeric & (self.method != "none")
        if self.method == "whiten":
            scaled = torch.ones_like(scaled)
        varies = high.float() > low.float()
        if len(x) >= SAMPLE_ROWS:
            # These rows may be a sample, which a rare flag can miss.
            varies = varies | ~self.numeric
        self.fill.copy_(fill)
        self.center.copy_(torch.where(scaled, center, 0))
        self.factor.copy_(torch.where(scaled, 1 / spread, 1).where(varies, 0))
        if self.method == "none":
            self.factor.masked_fill_(self.numeric, 1)
        if self.method == "whiten":
            # ZCA keeps each output nearest to its own column. Directions with no variance, such
            # as the sum of a category's flags, are dropped.
            standard = (filled - self.center) * self.factor
            variances, axes = torch.linalg.eigh(standard.T @ standard / len(x))
            gains = variances.rsqrt().where(variances > 1e-6, 0)
            self.rotation.copy_(axes * gains @ axes.T)
        self.fitted.fill_(True)

    def forward(self, x: Tensor) -> Tensor:
        x = x.movedim(1, -1).to(self.center.dtype)
        # Sums are cheaper than a mask, which only rows with missing values need.
        if x.device.type != "cpu" or x.sum().isnan():
            x = torch.where(x.isnan(), self.fill, x)
        x = (x - self.center).mul_(self.factor).clamp_(-LARGEST, LARGEST)
        if self.method in ("robust", "winsorized"):
            clip = CLIP if self.method == "robust" else WIDE_CLIP
            x = x * (1 + x.square() * (self.numeric / clip**2)).rsqrt_()
        elif self.method == "quantile":
            x = torch.where(self.numeric, self._normal_scores(x), x)
        elif self.method == "whiten":
            x = x @ self.rotation
        return x.movedim(-1, 1)

    def _normal_scores(self, x: Tensor) -> Tensor:
        """Each value's rank among the knots, as a standard normal. Ties share their middle."""
        columns = x.flatten(0, -2).T.contiguous()
        first = torch.searchsorted(self.knots, columns)
        last = torch.searchsorted(self.knots, columns, right=True)
        below = self.knots.gather(1, (first - 1).clamp(min=0))
        above = self.knots.gather(1, first.clamp(max=QUANTILES - 1))
        between = first - 1 + ((columns - below) / (above - below)).nan_to_num(0).clamp(0, 1)
        rank = torch.where(last > first, (first + last - 1) / 2, between).clamp(0, QUANTILES - 1)
        return torch.special.ndtri((rank + 0.5) / QUANTILES).T.reshape(x.shape)


class TargetScaler(nn.Module):
    """A network learns a standardized target. Until it is fitted, this changes nothing."""

    fitted: Tensor
    mean: Tensor
    spread: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("fitted", torch.tensor(False))
        self.register_buffer("mean", torch.tensor(0.0))
        self.register_buffer("spread", torch.tensor(1.0))

    @torch.no_grad()
    def fit(self, y: Tensor) -> None:
        spread, mean = torch.std_mean(y.double(), correction=0)
        self.mean.copy_(mean)
        self.spread.copy_(spread.where(spread > 0, 1))
        self.fitted.fill_(True)

    def forward(self, y: Tensor) -> Tensor:
        return ((y - self.mean) / self.spread).to(self.mean.dtype)

    def restore(self, output: Tensor) -> Tensor:
        return output * self.spread + self.mean

"""The number format of a stack's matrix products. Weights and validation are always float32."""

from collections.abc import Mapping
from typing import Any

import torch

# Below this width, casting costs more than faster products save.
NARROWEST = 48


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()


def compute_dtype(
    precision: str | int | None, settings: Mapping[str, Any], device: torch.device
) -> torch.dtype:
    """`train.precision` if it is given; otherwise bfloat16 where that is faster."""
    if precision is not None:
        return torch.bfloat16 if str(precision).startswith("bf16") else torch.float32
    wide = settings["depth"] > 0 and settings["width"] >= NARROWEST
    return torch.bfloat16 if wide and has_fast_bfloat16(device) else torch.float32

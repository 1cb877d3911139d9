"""Checkpoints: ordinary Lightning files of tensors and plain values, with no pickled code."""

import io
from collections.abc import Mapping
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from regsearch.errors import InputError
from regsearch.knobs import ModelKind
from regsearch.results.archives import REBUILD, is_intact, missing_or_damaged

FORMAT = 2

_version = cache(version)


def pack(
    state: Mapping[str, Any],
    *,
    kind: ModelKind,
    hparams: Mapping[str, Any],
    params: Mapping[str, Any],
    schema: str | None,
    extra: Mapping[str, Any] | None = None,
) -> bytes:
    """`extra` is whatever else a kind of model needs in order to be built again."""
    ours = {"format": FORMAT, "kind": kind, "params": dict(params), "schema": schema}
    checkpoint = {
        "pytorch-lightning_version": _version("pytorch-lightning"),
        # A copy, or a slice of a stack would bring the whole stack's storage with it.
        "state_dict": {
            name: t.detach().to("cpu", copy=True).contiguous() if isinstance(t, Tensor) else t
            for name, t in state.items()
        },
        "hyper_parameters": dict(hparams),
        "regsearch": ours | dict(extra or {}),
    }
    buffer = io.BytesIO()
    torch.save(checkpoint, buffer)
    return buffer.getvalue()


def unpack(source: bytes | Path) -> dict[str, Any]:
    if isinstance(source, Path) and not is_intact(source):
        raise InputError(f"{missing_or_damaged(source)} {REBUILD}")
    file = io.BytesIO(source) if isinstance(source, bytes) else source
    checkpoint: dict[str, Any] = torch.load(file, map_location="cpu", weights_only=True)
    if (found := checkpoint["regsearch"]["format"]) > FORMAT:
        raise InputError(f"This checkpoint has format {found}. Upgrade regsearch to open it.")
    return checkpoint

"""Sparse rows times a dense matrix, several times faster than through `torch.sparse.mm`."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag


def _product(starts: Tensor, columns: Tensor, values: Tensor, matrix: Tensor) -> Tensor:
    return embedding_bag(
        columns, matrix, starts, mode="sum", per_sample_weights=values, include_last_offset=True
    )


class SparseProduct(torch.autograd.Function):
    """CSR (B, d), (d, n) -> (B, n)."""

    @staticmethod
    def forward(context: Any, rows: Tensor, matrix: Tensor) -> Tensor:
        context.rows = rows
        return _product(rows.crow_indices(), rows.col_indices(), rows.values(), matrix.detach())

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[None, Tensor]:
        from scipy.sparse import csr_array

        rows = context.rows.cpu()
        parts = (part.numpy() for part in (rows.values(), rows.col_indices(), rows.crow_indices()))
        # SciPy transposes by counting, where PyTorch sorts.
        turned = csr_array(tuple(parts), shape=tuple(rows.shape)).tocsc()
        starts, columns, values = (
            torch.from_numpy(part).to(grad.device)
            for part in (turned.indptr, turned.indices, turned.data)
        )
        return None, _product(starts, columns, values, grad.contiguous())

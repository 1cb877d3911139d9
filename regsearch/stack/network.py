"""K networks of one shape, as one network whose tensors have a leading member axis."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from regsearch.regularizers.chain import Chain
from regsearch.regularizers.norm import EPSILON
from regsearch.stack.plain import BinEmbedding, DropoutSite, embed
from regsearch.stack.sparse import SparseProduct

Tensors = Mapping[str, Tensor]


def by_input(tensor: Tensor) -> Tensor:
    """Weights, (K, units, fan_in), laid out in memory as their gradients will be: by input."""
    return tensor.mT.contiguous().mT if tensor.dim() == 3 else tensor


def stack_tensors(networks: Sequence[nn.Sequential], device: torch.device) -> dict[str, Tensor]:
    """Each float tensor of the networks' state, as (K, ...)."""
    states = [network.state_dict() for network in networks]
    return {
        name: by_input(torch.stack([state[name] for state in states]).to(device))
        for name, first in states[0].items()
        if first.is_floating_point()
    }


def forward(
    layers: nn.Sequential,
    tensors: Tensors,
    x: Tensor,
    *,
    chain: Chain | None = None,
    dtype: torch.dtype = torch.float32,
) -> Tensor:
    """(K or 1, B, d), or sparse (B, d) -> (K, B, outputs). With a chain, it is a training pass.

    `layers` gives only the structure. Products are taken in `dtype`.
    """
    for index, layer in enumerate(layers):
        weight, bias = tensors.get(f"{index}.weight"), tensors.get(f"{index}.bias")
        match layer:
            case nn.Linear():
                assert weight is not None and bias is not None
                if chain:
                    weight = chain.perturb(weight, tensors.get(f"{index}.gate"))
                x = _linear(x, weight, bias, dtype)
            case DropoutSite():
                x = chain.hidden(x) if chain else x
            case BinEmbedding():
                # Inputs that no regularizer changes come embedded, once for all who share them.
                if x.shape[-1] < layer.out_features:
                    slope, offset = tensors[f"{index}.slope"], tensors[f"{index}.offset"]
                    x = x.expand(len(slope), -1, -1)
                    x = embed(x, layer.columns, slope[:, None], offset[:, None])
            case nn.BatchNorm1d():
                assert weight is not None and bias is not None and layer.momentum is not None
                mean, variance = tensors[f"{index}.running_mean"], tensors[f"{index}.running_var"]
                x = _batch_norm(x, weight, bias, mean, variance, bool(chain), layer.momentum)
            case nn.LayerNorm() | nn.GroupNorm():
                assert weight is not None and bias is not None
                groups = x.unflatten(-1, (getattr(layer, "num_groups", 1), -1))
                x = functional.layer_norm(groups, groups.shape[-1:], eps=EPSILON).flatten(-2)
                x = torch.addcmul(bias[:, None].to(x.dtype), x, weight[:, None].to(x.dtype))
            case nn.RMSNorm():
                assert weight is not None
                x = functional.rms_norm(x, x.shape[-1:], eps=EPSILON) * weight[:, None].to(x.dtype)
            case _:
                x = layer.forward(x)
    return x.float()


def _linear(x: Tensor, weight: Tensor, bias: Tensor, dtype: torch.dtype) -> Tensor:
    """(K or 1, B, d), (K, units, d), (K, units) -> (K, B, units)."""
    members, units, _ = weight.shape
    if x.layout != torch.strided:
        product = SparseProduct.apply(x, weight.permute(2, 0, 1).flatten(1).contiguous())
        product = product.view(-1, members, units).transpose(0, 1)
        return (product + bias[:, None]).to(dtype, memory_format=torch.contiguous_format)
    x = x.to(dtype).expand(members, -1, -1)
    return torch.bmm(x, weight.to(dtype).mT).add_(bias[:, None].to(dtype))


def _batch_norm(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    training: bool,
    momentum: float,
) -> Tensor:
    """Each member's units are more channels of one ordinary batch norm."""
    members, rows, units = x.shape
    flat = functional.batch_norm(
        x.transpose(0, 1).reshape(rows, -1),
        mean.flatten(),
        variance.flatten(),
        weight.flatten(),
        bias.flatten(),
        training and rows > 1,
        momentum,
        EPSILON,
    )
    return flat.view(rows, members, units).transpose(0, 1).contiguous()

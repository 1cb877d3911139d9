"""Which knobs can apply to a module, and where."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import nn

from regsearch.errors import InputError
from regsearch.knobs import BUILT_IN, KNOBS, active_regularizers
from regsearch.modules.dropout import dropout_places, fixed_dropout, own_rates
from regsearch.modules.inputs import IMAGE_KNOBS, INPUT_KNOBS, cross_entropies
from regsearch.modules.layers import Layers, Patterns, is_ours, kind_of
from regsearch.modules.norms import has_trained_norms, norm_places
from regsearch.modules.weights import ParameterWeight, find_weights

# Under manual optimization a module may clip or rescale its gradients before we see them.
_PENALTIES = ("l0", "l1", "l2")


@dataclass(frozen=True)
class Survey:
    # For each knob that can apply, the layers that it would touch. An input knob names the layer
    # that gets the inputs, and `dropout` names a rate that is kept as a number by its attribute.
    layers: dict[str, tuple[str, ...]]
    # The model's own dropout rates.
    dropout: dict[str, float]
    # Whether a change of `norm` would discard statistics or weights that were learned.
    trained_norms: bool


def survey(module: nn.Module, *, include: Patterns = None, exclude: Patterns = None) -> Survey:
    """Look at a module without running or changing it."""
    if is_ours(module):
        include = include or module.settings["include"]
        exclude = exclude or module.settings["exclude"]
    layers = Layers(module, include, exclude)
    return Survey(
        layers=_places(layers),
        dropout={rate.name: rate.value for rate in own_rates(layers)},
        trained_norms=has_trained_norms(layers),
    )


def _owners(weights: list[ParameterWeight]) -> list[str]:
    # Frozen weights count only where there are no others, as they may be unfrozen later.
    weights = [weight for weight in weights if weight.tensor.requires_grad] or weights
    return list(dict.fromkeys(weight.name.rpartition(".")[0] or weight.name for weight in weights))


def _places(layers: Layers) -> dict[str, tuple[str, ...]]:
    module, kind = layers.module, kind_of(layers.module)
    tensors = find_weights(layers)
    weights = _owners([weight for weight in tensors if weight.role == "weight"])
    first = list(layers.weighted())[:1] or ["input"]
    has_images = any(isinstance(layer, nn.Conv2d) for layer in layers.distinct.values())
    # Any knob that isn't named here acts on weights.
    places = dict.fromkeys(KNOBS, weights) | dict.fromkeys((*INPUT_KNOBS, "input_scaling"), first)
    places |= dict.fromkeys(IMAGE_KNOBS, first if has_images or kind == "convnet" else [])
    places["regularize_biases"] = _owners([weight for weight in tensors if weight.role == "bias"])
    places["weight_averaging"] = _owners(tensors)
    places["dropout"] = dropout_places(layers)
    places["norm"] = list(layers.weighted())[:-1] if kind in BUILT_IN else norm_places(layers)
    if is_ours(module):
        places["label_smoothing"] = ["loss"] * (module.task == "classification")
    else:
        places["label_smoothing"] = list(cross_entropies(layers))
    if not getattr(module, "automatic_optimization", True):
        places |= {knob: [] for knob in _PENALTIES}
    return {
        name: tuple(found)
        for name, knob in KNOBS.items()
        if kind in knob.models and (found := places[knob.adjusts or name])
    }


def check_reach(layers: Layers, knobs: Mapping[str, Any]) -> None:
    """Raise one error that lists every knob which is on and would touch nothing."""
    places = _places(layers)
    faults = []
    for name in active_regularizers(knobs):
        # Only a batch can show that the inputs aren't images.
        if name in places or name in IMAGE_KNOBS:
            continue
        if name == "dropout" and (classes := fixed_dropout(layers)):
            faults.append(
                f"dropout can't replace the rate that {classes[0]}.forward passes to a dropout "
                "function. Use an nn.Dropout, keep the rate in `self.dropout`, or search the "
                "model's own argument."
            )
        elif knobs[name] not in (0, "none"):
            faults.append(f"{name} {_why_not(name, layers)}")
    if faults:
        raise InputError("\n".join(faults))


def _why_not(knob: str, layers: Layers) -> str:
    module = layers.module
    if knob in _PENALTIES and not getattr(module, "automatic_optimization", True):
        return (
            "can't be right under manual optimization, where the module may clip or scale its "
            "gradients first. Add the penalty to the loss, or use weight_decay."
        )
    if knob == "label_smoothing":
        if is_ours(module):
            return "is for classification; the task is regression."
        return (
            f"needs the module's help: {type(module).__name__} has no nn.CrossEntropyLoss. Keep "
            "one as an attribute and compute the loss with it."
        )
    missing = {
        "dropout": "no dropout and no hidden layer",
        "norm": "no PyTorch norm layer to replace, and no hidden linear or convolutional layer "
        "without one",
    }.get(knob, "no weights")
    among = " among the chosen layers" * bool(layers.include or layers.exclude)
    return f"touches nothing: {type(module).__name__} has {missing}{among}."

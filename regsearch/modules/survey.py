"""Which knobs can apply to a module, and where."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import nn

from regsearch.errors import InputError
from regsearch.knobs import BUILT_IN, KNOBS, active_regularizers
from regsearch.modules.dropout import MARKER, dropout_places, fixed_dropout, own_rates, set_rates
from regsearch.modules.inputs import IMAGE_KNOBS, INPUT_KNOBS, cross_entropies
from regsearch.modules.layers import Layers, Patterns, is_ours, kind_of
from regsearch.modules.norms import copy_of, has_trained_norms, norm_places
from regsearch.modules.weights import ParameterWeight, find_weights, indirect_weights
from regsearch.tracing.flow import Flow, watch

# Under manual optimization a module may clip or rescale its gradients before we see them.
_PENALTIES = ("l0", "l1", "l2")
# These promise something of the weights that a layer applies.
_ON_WEIGHTS = (*_PENALTIES, "max_norm", "dropconnect")
NEEDS_BATCH = (
    "needs to see a batch, since {}'s layers don't show which of them feed which, or make the "
    "target. Pass one, as in `regularize.apply(module, batch)`."
)


@dataclass(frozen=True)
class Survey:
    # For each knob that can apply, the layers that it would touch. An input knob names its tensors
    # or, with no batch, the first layer. `dropout` names a rate kept as a number by its attribute.
    layers: dict[str, tuple[str, ...]]
    # For each other knob, why not.
    refused: dict[str, str]
    # The model's own dropout rates.
    dropout: dict[str, float]
    # Whether a change of `norm` would discard statistics or weights that were learned.
    trained_norms: bool


def survey(
    module: nn.Module, batch: Any = None, *, include: Patterns = None, exclude: Patterns = None
) -> Survey:
    """Look at a module without changing it. Given a batch, watch a training step on that."""
    if is_ours(module):
        include = include or module.settings["include"]
        exclude = exclude or module.settings["exclude"]
    return survey_of(Layers(module, include, exclude, flow_of(module, batch)))


def survey_of(layers: Layers) -> Survey:
    places, refused = _places(layers)
    rates = {rate.name: rate.value for rate in own_rates(layers)}
    return Survey(places, refused, rates, has_trained_norms(layers))


def flow_of(module: nn.Module, batch: Any, **options: Any) -> Flow | None:
    """None with no batch, and for a built-in module, whose layers are known."""
    if batch is None or kind_of(module) in BUILT_IN:
        return None

    def prepare() -> None:
        set_rates(Layers(module), MARKER)
        if is_ours(module):
            module.prepare_to_be_watched()

    return watch(module, batch, prepare=prepare, **options)


def _owners(weights: list[ParameterWeight]) -> list[str]:
    # Frozen weights count only where there are no others, as they may be unfrozen later.
    weights = [weight for weight in weights if weight.tensor.requires_grad] or weights
    names = (re.sub(r"\.parametrizations\.\w+", "", weight.name) for weight in weights)
    return list(dict.fromkeys(name.rpartition(".")[0] or name for name in names))


def _input_places(layers: Layers) -> tuple[dict[str, list[str]], dict[str, str]]:
    flow, kind = layers.flow, kind_of(layers.module)
    first = list(layers.weighted())[:1] or ["input"]
    places = dict.fromkeys((*INPUT_KNOBS, "input_scaling"), first)
    if flow is None:
        has_images = any(isinstance(layer, nn.Conv2d) for layer in layers.distinct.values())
        return places, {} if has_images else dict.fromkeys(IMAGE_KNOBS, "needs images.")
    reasons, images = {}, flow.images
    if kind == "other":
        places = {knob: [site.name for site in flow.inputs] for knob in INPUT_KNOBS}
        places |= {knob: [site.name for site in images.sites] for knob in IMAGE_KNOBS}
    if not places["cutout"]:
        reasons = dict.fromkeys(
            INPUT_KNOBS,
            "finds no input that it can change alone: floats that a layer reads apart from the "
            "target, or tokens for an nn.Embedding.",
        )
        del reasons["flip"], reasons["shift"]
    if images.fault:
        reasons |= dict.fromkeys(IMAGE_KNOBS, images.fault)
    elif kind != "other" and images.sites[1:]:
        reasons |= dict.fromkeys(IMAGE_KNOBS, "would move the images and not their target.")
    elif images.coarse:
        reasons["shift"] = f"moves images by less than one cell of {images.coarse}."
    return places, reasons


def _places(layers: Layers) -> tuple[dict[str, tuple[str, ...]], dict[str, str]]:
    """For each knob, where it would act, or else why it can't."""
    module, kind, name = layers.module, kind_of(layers.module), type(layers.module).__name__
    tensors = find_weights(layers)
    weights = [weight for weight in tensors if weight.role == "weight"]
    inputs, reasons = _input_places(layers)
    # Any knob that isn't named here acts on weights.
    places: dict[str, list[str] | None] = {**dict.fromkeys(KNOBS, _owners(weights)), **inputs}
    places["regularize_biases"] = _owners([weight for weight in tensors if weight.role == "bias"])
    places["weight_averaging"] = _owners(tensors)
    places["dropout"] = dropout_places(layers)
    places["norm"] = list(layers.weighted())[:-1] if kind in BUILT_IN else norm_places(layers)
    places["label_smoothing"] = ["loss"] if is_ours(module) else list(cross_entropies(layers))
    if is_ours(module) and module.task != "classification":
        reasons["label_smoothing"] = "is for classification; the task is regression."
    elif not places["label_smoothing"]:
        reasons["label_smoothing"] = (
            f"needs the module's help: {name} has no nn.CrossEntropyLoss. Keep one as an "
            "attribute and compute the loss with it."
        )
    if classes := fixed_dropout(layers):
        reasons["dropout"] = (
            f"can't replace the rate that {classes[0]}.forward passes to a dropout function. Use "
            "an nn.Dropout, keep the rate in `self.dropout`, or search the model's own argument."
        )
    if copy := copy_of(layers, places["norm"] or ()):
        reasons["norm"] = (
            f"would change layers that {copy} seems to mirror, as a moving average or a target "
            "network does, and the two would no longer match."
        )
    if indirect := [w for w in indirect_weights(layers, weights) if w.tensor.requires_grad]:
        reasons |= dict.fromkeys(
            _ON_WEIGHTS,
            f"can't hold for {', '.join(_owners(indirect)[:3])}, whose weight is computed from "
            "other parameters, as under weight norm. Spare such layers with `exclude`.",
        )
    if not getattr(module, "automatic_optimization", True):
        reasons |= dict.fromkeys(
            _PENALTIES,
            "can't be right under manual optimization, where the module may clip or scale its "
            "gradients first. Add the penalty to the loss, or use weight_decay.",
        )
    found, refused = {}, {}
    for knob in KNOBS.values():
        key = knob.adjusts or knob.name
        if kind not in knob.models:
            refused[knob.name] = f"doesn't apply to {name}; see `regsearch knobs`."
        elif key in reasons:
            refused[knob.name] = reasons[key]
        elif (where := places[key]) is None:
            refused[knob.name] = NEEDS_BATCH.format(name)
        elif not where:
            refused[knob.name] = _touches_nothing(key, layers)
        else:
            found[knob.name] = tuple(where)
    return found, refused


def _touches_nothing(knob: str, layers: Layers) -> str:
    missing = {
        "dropout": "no dropout and no hidden layer",
        "norm": "no PyTorch norm layer to replace, and no hidden linear or convolutional layer "
        "without one",
    }.get(knob, "no weights")
    among = " among the chosen layers" * bool(layers.include or layers.exclude)
    if layers.flow and layers.flow.spared:
        among += f", apart from {', '.join(layers.flow.spared[:3])}, which makes the target"
    return f"touches nothing: {type(layers.module).__name__} has {missing}{among}."


def check_reach(layers: Layers, knobs: Mapping[str, Any]) -> None:
    """Raise one error that lists every knob which is on and can't do what its card says."""
    refused = _places(layers)[1]
    faults = [
        f"{name} {refused[name]}"
        for name in active_regularizers(knobs)
        if name in refused
        # Only a batch can show that the inputs aren't images.
        and (layers.flow or name not in IMAGE_KNOBS)
        # A zero needs nothing to act on, but it must remove what the model has.
        and (knobs[name] not in (0, "none") or _must_remove(name, refused[name]))
    ]
    if faults:
        raise InputError("\n".join(faults))


def _must_remove(knob: str, reason: str) -> bool:
    return knob in ("dropout", "norm") and not reason.startswith("touches nothing")

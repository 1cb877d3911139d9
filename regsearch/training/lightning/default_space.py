"""What is worth searching for a module, when its study doesn't say."""

from math import prod
from typing import Any

from regsearch.knobs import BUILT_IN, KNOBS
from regsearch.modules.inputs import IMAGE_KNOBS
from regsearch.spec.space import Space, parse_space
from regsearch.spec.study import StudySpec
from regsearch.tracing.images import size_of
from regsearch.tracing.inputs import Site
from regsearch.training.lightning.probe import Facts

# Decay shrinks a weight by e^-(rate · decay · updates) over a fit. These bound that exponent.
SHRINKAGE, GENTLE_SHRINKAGE = (0.01, 10.0), (0.001, 0.3)
# Assumed for each validation, where the data has no length.
UPDATES_A_VALIDATION = 500


def _round(value: float) -> float:
    return float(f"{value:.2g}")


def _optional(low: float, high: float, *, log: bool = False) -> dict[str, Any]:
    return {"low": low, "high": high, "log": log, "optional": True}


def default_space(
    spec: StudySpec, facts: Facts, *, pretrained: bool
) -> tuple[Space, dict[str, str]]:
    """The space, and why each knob that is often in it isn't."""
    updates = facts.updates or UPDATES_A_VALIDATION * facts.validations
    left_out: dict[str, str] = {}
    space: dict[str, Any] = {
        # Where the model has dropout of its own, less may be better too.
        "dropout": _optional(0 if facts.survey.dropout else 0.05, 0.3 if pretrained else 0.5),
        "label_smoothing": _optional(0.01, 0.2),
    }
    if facts.rate:
        low, high = GENTLE_SHRINKAGE if pretrained else SHRINKAGE
        # In a short fit, no single update may take more than a tenth of a weight.
        unit = 1 / (facts.rate * max(updates, 10 * high))
        space["weight_decay"] = _optional(_round(low * unit), _round(high * unit), log=True)
    space |= _for_inputs(facts, left_out)
    if facts.kind in BUILT_IN:
        space |= {
            "model.schedule": "cosine",
            "model.lr": {"low": 5e-4, "high": 8e-3, "log": True},
        }
    # An average must forget the start of the fit well before its end.
    elif decays := [d for d in KNOBS["weight_averaging"].search if 3 / (1 - d) <= updates]:
        space["weight_averaging"] = [None, *decays]
    else:
        left_out["weight_averaging"] = f"needs more than the fit's {updates} updates."
    inputs = _main_input(facts)
    if facts.kind == "convnet":
        space["norm"] = [None, "batch"]
    elif pretrained:
        left_out["norm"] = "would undo what a pretrained model has learned."
    elif facts.has_norms:
        left_out["norm"] = "would replace the model's own norm layers."
    elif inputs:
        batched = inputs.place != "output" and (len(inputs.shape) == 2 or inputs.convolved)
        space["norm"] = [None, "layer", *["batch"] * batched]
    given = [key for key in space if key.removeprefix("model.") in spec.model.init_args]
    left_out |= dict.fromkeys(given, "is set in model.init_args.") | facts.survey.refused
    return parse_space({k: form for k, form in space.items() if k not in left_out}), left_out


def _main_input(facts: Facts) -> Site | None:
    return max(
        facts.flow.inputs if facts.flow else (), key=lambda site: prod(site.shape), default=None
    )


def _for_inputs(facts: Facts, left_out: dict[str, str]) -> dict[str, Any]:
    inputs = _main_input(facts)
    if facts.flow is None or inputs is None or inputs.place == "output":
        return {}
    if facts.kind == "convnet" or len(inputs.axes) == 4 or (inputs.axes and inputs.convolved):
        sides = size_of(inputs) if inputs.axes else inputs.shape[-2:]
        farthest = min(sides) // 8
        if number := facts.flow.images.number:
            left_out |= dict.fromkeys(
                IMAGE_KNOBS,
                f"would leave {number} as it is, and that number may be a place or an angle. If "
                "it isn't, name the knob under `search`.",
            )
        return {
            "shift": _optional(1, farthest) if farthest > 1 else [None, 1],
            "flip": [None, 0.5],
            "cutout": _optional(0.02, 0.3),
            "mixup": _optional(0.05, 0.5, log=True),
        }
    space = {"l1": _optional(1e-7, 1e-3, log=True)} if len(inputs.shape) == 2 else {}
    # Our modules add noise after scaling; another's inputs may be on any scale.
    spread = inputs.spread if facts.kind == "other" else 1.0
    if spread > 0:
        space["input_noise"] = _optional(_round(0.02 * spread), _round(0.5 * spread))
    else:
        space["input_dropout"] = _optional(0.02, 0.3)
    return space

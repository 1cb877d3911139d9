"""What is worth searching for a module, when its study doesn't say."""

from typing import Any

from regsearch.knobs import BUILT_IN, KNOBS
from regsearch.spec.space import Space, parse_space
from regsearch.spec.study import StudySpec
from regsearch.training.lightning.probe import Facts

# Decay shrinks a weight by e^-(rate · decay · updates) over a fit. These bound that exponent.
SHRINKAGE, GENTLE_SHRINKAGE = (0.01, 10.0), (0.001, 0.3)
# Rates this low are for weights that are worth keeping.
FINE_TUNING_RATE = 1e-4
# Assumed for each validation, where the data has no length.
UPDATES_A_VALIDATION = 500


def _round(value: float) -> float:
    return float(f"{value:.2g}")


def _optional(low: float, high: float, *, log: bool = False) -> dict[str, Any]:
    return {"low": low, "high": high, "log": log, "optional": True}


def default_space(spec: StudySpec, facts: Facts) -> Space:
    updates = facts.updates or UPDATES_A_VALIDATION * facts.validations
    pretrained = facts.survey.trained_norms or facts.rate <= FINE_TUNING_RATE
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
    space |= _for_inputs(facts)
    if facts.kind in BUILT_IN:
        space |= {
            "model.schedule": "cosine",
            "model.lr": {"low": 5e-4, "high": 8e-3, "log": True},
        }
    # An average must forget the start of the fit well before its end.
    elif decays := [d for d in KNOBS["weight_averaging"].search if 3 / (1 - d) <= updates]:
        space["weight_averaging"] = [None, *decays]
    if facts.kind == "convnet":
        space["norm"] = [None, "batch"]
    elif not (pretrained or facts.has_norms) and facts.inputs is not None:
        space["norm"] = [None, "layer", *["batch"] * (facts.inputs.dim() in (2, 4))]
    return parse_space(
        {
            key: form
            for key, form in space.items()
            if key.removeprefix("model.") not in spec.model.init_args
            and (key not in KNOBS or key in facts.survey.layers)
        }
    )


def _for_inputs(facts: Facts) -> dict[str, Any]:
    x = facts.inputs
    if x is None or not (x.is_floating_point() or facts.kind == "convnet"):
        return {}
    if x.dim() == 4 or facts.kind == "convnet":
        farthest = min(x.shape[-2:]) // 8
        return {
            "shift": _optional(1, farthest) if farthest > 1 else [None, 1],
            "flip": [None, 0.5],
            "cutout": _optional(0.02, 0.3),
            "mixup": _optional(0.05, 0.5, log=True),
        }
    space = {"l1": _optional(1e-7, 1e-3, log=True)} if x.dim() == 2 else {}
    # Our modules add noise after scaling; another's inputs may be on any scale.
    spread = float(x.float().std(0).median()) if facts.kind == "other" and len(x) > 1 else 1.0
    if spread > 0:
        space["input_noise"] = _optional(_round(0.02 * spread), _round(0.5 * spread))
    else:
        space["input_dropout"] = _optional(0.02, 0.3)
    return space

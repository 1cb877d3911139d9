"""What each knob, each argument of a built-in module and each key of `train` may be set to."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

from regsearch.errors import did_you_mean
from regsearch.knobs import ARGUMENTS, KNOBS, Knob, ModelKind
from regsearch.spec.faults import shown
from regsearch.spec.fields import as_number, is_number, is_off

PRECISIONS = (
    *("64", "32", "16", "bf16"),
    *("64-true", "32-true", "16-true", "16-mixed", "bf16-true", "bf16-mixed"),
    *("transformer-engine", "transformer-engine-float16"),
)


def _rules(kind: type, names: str, **fields: Any) -> dict[str, Knob]:
    return {name: Knob(name, "", kind=kind, **fields) for name in names.split()}


# Lightning takes seconds to import, so its Trainer's arguments are listed here. A test compares
# the lists with the real signature. A default says that the setting can't be off.
TRAIN: dict[str, Knob] = {
    **_rules(int, "max_epochs batch_size accumulate_grad_batches", least=1, default=1),
    **_rules(int, "patience check_val_every_n_epoch", least=1),
    **_rules(int, "min_epochs min_steps log_every_n_steps"),
    **_rules(int, "reload_dataloaders_every_n_epochs", default=0),
    **_rules(int, "max_steps", least=-1, default=-1),
    **_rules(int, "num_sanity_val_steps", least=-1),
    **_rules(float, "gradient_clip_val"),
    **_rules(str, "gradient_clip_algorithm", choices=("norm", "value")),
    **_rules(str, "precision", choices=PRECISIONS),
    **_rules(
        bool,
        "benchmark inference_mode use_distributed_sampler detect_anomaly sync_batchnorm "
        "enable_autolog_hparams",
        choices=(False, True),
    ),
    # Here 1 is one batch and 1.0 is all of them, so a value must keep its type.
    **_rules(
        Real,
        "limit_train_batches limit_val_batches limit_test_batches limit_predict_batches "
        "overfit_batches",
    ),
    **_rules(object, "callbacks plugins profiler max_time val_check_interval deterministic"),
}

# The Trainer's arguments that a study sets itself, each with what to do instead.
OWNED = {
    **dict.fromkeys(
        ("accelerator", "devices", "num_nodes"), "choose devices with --devices or a runner file"
    ),
    "strategy": "for DDP, give devices_per_trial in a runner file",
    "logger": "each trial is logged to MLflow, at the runner file's tracking_uri",
    "default_root_dir": "choose the folder with --out",
    "enable_checkpointing": "it keeps each trial's best epoch",
    "fast_dev_run": "for a quick try, use --set budget.trials=1 --set train.max_epochs=1",
    **dict.fromkeys(
        ("enable_progress_bar", "enable_model_summary", "barebones", "model_registry"), "remove it"
    ),
}

# What the data decides for a built-in module, unless the data comes from a user's class.
FROM_DATA: dict[ModelKind, tuple[str, ...]] = {
    "mlp": ("in_features", "out_features", "task", "numeric"),
    "convnet": ("in_channels", "out_features", "task"),
}
# Their other arguments that a study sets itself, each with what to do instead.
_MODEL_OWNED = {
    "patience": "give it as 'train.patience'",
    "seed": "give `seed` at the top level",
    **dict.fromkeys(("include", "exclude"), "only your own module's layers can be chosen"),
}
MODEL_NAMES: dict[ModelKind, str] = {"mlp": "regsearch.MLP", "convnet": "regsearch.ConvNet"}
_MEANT_OFF = ("no", "none", "false")
_SYNONYMS = {
    "learning_rate": "lr",
    "epochs": "max_epochs",
    "early_stopping": "patience",
    "hidden": "width",
    "hidden_size": "width",
    "layers": "depth",
    "num_layers": "depth",
}


def train_key_fault(name: Any) -> str | None:
    if name in OWNED:
        return f"is set by the study: {OWNED[name]}."
    if name in TRAIN:
        return None
    name = _SYNONYMS.get(name, name)
    if name in ARGUMENTS or name in KNOBS:
        return f"belongs to the model: give {name} under model.init_args, or search it."
    return (
        f"is not max_epochs, batch_size, patience or a Trainer argument.{did_you_mean(name, TRAIN)}"
    )


def model_key_fault(name: Any, model: ModelKind) -> str | None:
    """Why the built-in module takes no such argument, if it doesn't."""
    table = KNOBS | ARGUMENTS
    if name in FROM_DATA[model]:
        hint = {"task": "set data.task", "numeric": "see data.numeric"}.get(name, "remove it")
        return f"comes from the data; {hint}."
    if name in _MODEL_OWNED:
        return f"is set by the study: {_MODEL_OWNED[name]}."
    if name in table:
        return None if model in table[name].models else f"doesn't apply to {MODEL_NAMES[model]}."
    name = _SYNONYMS.get(name, name)
    hint = f" Did you mean 'train.{name}'?" if name in TRAIN else did_you_mean(name, table)
    return f"is not an argument of {MODEL_NAMES[model]}.{hint}"


def not_a_knob(name: str) -> str:
    """The message for a bare name in a search space that is no knob."""
    name = _SYNONYMS.get(name, name)
    prefixed = {f"model.{key}": key for key in ARGUMENTS} | {f"train.{key}": key for key in TRAIN}
    exact = [key for key, bare in prefixed.items() if bare == name]
    if name in ("model", "data", "train"):
        return f"is not a knob. Write each argument as one key, such as {name}.NAME."
    hint = did_you_mean(exact[0], exact) if exact else did_you_mean(name, [*KNOBS, *prefixed])
    return f"is not a knob.{hint or ' See `regsearch knobs`; an argument is written model.NAME.'}"


def can_be_off(rule: Knob) -> bool:
    return rule.name in KNOBS or rule.default is None


def settle(rule: Knob, value: Any) -> tuple[Any, str | None]:
    """The value as the model or the Trainer takes it, and the rule that it breaks, if any."""
    if is_off(value):
        return None, None if can_be_off(rule) else "can't be off."
    if rule.name == "class_weight":
        return value, _class_weight_fault(value)
    if rule.name == "callbacks":
        value = list(value) if isinstance(value, list | tuple) else [value]
        if any(isinstance(item, str) or _is_bare_mapping(item) for item in value):
            return value, "must be a list of {class_path, init_args}."
    if rule.kind in (int, float, Real):
        value = as_number(value)
        if not is_number(value):
            wants_off = isinstance(value, str | bool) and str(value).lower() in _MEANT_OFF
            hint = " To switch it off, write off." if wants_off and can_be_off(rule) else ""
            return value, f"must be a number; got {shown(value)}.{hint}"
        whole = rule.kind is int and value == int(value)
        value = int(value) if whole or isinstance(value, Integral) else float(value)
    if rule.choices and not isinstance(value, str | int | float):
        return value, rule.fault(shown(value))
    fault = rule.fault(str(value) if rule.name == "precision" else value)
    return float(value) if rule.kind is float and not fault else value, fault


def _is_bare_mapping(value: Any) -> bool:
    return isinstance(value, Mapping) and "class_path" not in value


def _class_weight_fault(value: Any) -> str | None:
    if isinstance(value, str) and value == "balanced":
        return None
    if isinstance(value, list | tuple) and value and all(is_number(w) and w >= 0 for w in value):
        return None
    return f"must be `balanced`, or a list with a weight for each class; got {shown(value)}."

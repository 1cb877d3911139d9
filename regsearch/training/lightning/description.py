"""What a study needs to know of a module before its first trial."""

from collections.abc import Mapping
from typing import Any

from regsearch.errors import InputError
from regsearch.knobs import BUILT_IN, KNOBS
from regsearch.spec.space import Choice, Fixed, Range, Space, leaves
from regsearch.training.lightning.audit import Audit, NoTestRows
from regsearch.training.lightning.default_space import default_space
from regsearch.training.lightning.probe import Facts, probe
from regsearch.training.lightning.scoring import validate
from regsearch.training.lightning.sources import source_hashes
from regsearch.training.lightning.tally import require
from regsearch.training.lightning.workbench import Workbench
from regsearch.training.messages import Description

Leaf = Fixed | Choice | Range

# The question is whether a knob reaches anything, so each is tried strong enough to show in two
# steps, and at a value that no model has as its own.
RATE = 0.437
_STRONG = {"l0": 1e-3, "l1": 1e-2, "l2": 0.1, "max_norm": 1e-2, "flip": 1.0, "shift": 2}
_STRONG |= {"norm_groups": 1, "mixup": 4.0, "cutmix": 4.0}
# What must be on for these to matter.
_SETTINGS: dict[str, dict[str, Any]] = {
    "max_norm_order": {"max_norm": _STRONG["max_norm"]},
    "regularize_biases": {"l2": _STRONG["l2"], "weight_decay": RATE},
    "norm_groups": {"norm": "group"},
    "norm_momentum": {"norm": "batch"},
    "norm_position": {"norm": "layer"},
}
_SHOWN = 3


def describe(bench: Workbench) -> Description:
    spec = bench.job.spec
    arguments = _typical_arguments(spec.search or {})
    plain = probe(bench, arguments, gather_facts=True)
    facts = plain.facts
    assert facts is not None
    pretrained = _pretrained(bench, arguments, facts)
    space = spec.search
    left_out: dict[str, str] = {}
    if space is None:
        space, left_out = default_space(spec, facts, pretrained=bool(pretrained))
    trial = _KnobTrial(bench, arguments, facts, plain.trace)
    faults = {
        name: fault
        for name, leaf in leaves(space).items()
        if name in KNOBS and (fault := trial.fault(name, leaf))
    }
    if faults and spec.search is not None:
        raise InputError("\n".join(faults.values()))
    space = {key: dimension for key, dimension in space.items() if key not in faults}
    if spec.search is None and not space:
        raise InputError("\n".join(["No knob of the default space applies.", *faults.values()]))
    left_out |= {name: fault.removeprefix(name).lstrip(": ") for name, fault in faults.items()}
    notes, has_test = _notes(facts, space, pretrained), bench.has_test(arguments)
    data_notes = []
    if has_test and (facts.kind == "other" or not bench.rows):
        try:
            scores = validate(bench, arguments, None, test=True, batches=4)
            require(spec.objective.metric, scores.totals)
        except NoTestRows as error:
            has_test = False
            data_notes.append(str(error))
        except Exception as error:
            has_test = False
            data_notes.append(
                f"The test data goes unused, as the validation loop fails on it: {error}"
            )
    audit = None if bench.rows else bench.own_data(arguments).audit
    places = facts.survey.layers
    return Description(
        kind=facts.kind,
        space=space,
        steps=facts.validations,
        has_test=has_test,
        layers={name: places[name] for name in leaves(space) if name in places},
        left_out=left_out,
        refused=facts.survey.refused,
        format_1_fault=_format_1_fault(facts, audit),
        notes=tuple(notes),
        sources=source_hashes(spec),
        batches=audit.hashes if audit else {},
        data_notes=(*(audit.notes if audit else ()), *data_notes),
    )


def _pretrained(bench: Workbench, arguments: dict[str, Any], facts: Facts) -> str | None:
    """The evidence that the model has learned something already, if there is any."""
    if facts.survey.trained_norms:
        return "its norm layers have learned something"
    if facts.kind in BUILT_IN or facts.seeds_itself:
        return None
    bench.sweep()
    other = probe(bench, arguments, gather_facts=True, seed=1).facts
    assert other is not None
    sizes = [size for _, size in facts.weights.values()]
    same = [found[1] for name, found in facts.weights.items() if other.weights.get(name) == found]
    return "most of its weights don't depend on the seed" if 2 * sum(same) > sum(sizes) else None


def _format_1_fault(facts: Facts, audit: Audit | None) -> str | None:
    if audit and any(overlap.left_out for overlap in audit.validation):
        return "its scores rest on validation rows that were trained on"
    if facts.flow and facts.flow.spared:
        return f"its knobs could change {_some(facts.flow.spared)}, which makes the target"
    return None


def _values(leaf: Leaf) -> list[Any]:
    match leaf:
        case Fixed(value):
            return [value]
        case Choice(values):
            return list(values)
    return [int(leaf.low), int(leaf.high)] if leaf.integer else [leaf.low, leaf.high]


def _typical_arguments(space: Space) -> dict[str, Any]:
    """A value for each `model.X`, `data.X` and `train.X`: the most layers, the gentlest rate."""
    arguments = {}
    for key, leaf in leaves(space).items():
        if key not in KNOBS:
            values = [value for value in _values(leaf) if value is not None] or [None]
            kinds = set(map(type, values))
            choose = max if kinds == {int} else min if kinds <= {int, float} else None
            arguments[key] = choose(values) if choose else values[0]
    return arguments


class _KnobTrial:
    def __init__(
        self, bench: Workbench, arguments: dict[str, Any], facts: Facts, trace: tuple[Any, ...]
    ) -> None:
        self.bench, self.arguments, self.facts, self.plain = bench, arguments, facts, trace

    def _trace(self, knobs: Mapping[str, Any]) -> tuple[Any, ...]:
        if not knobs:
            return self.plain
        self.bench.sweep()
        return probe(self.bench, self.arguments | dict(knobs)).trace

    def fault(self, name: str, leaf: Leaf) -> str | None:
        """Why searching the knob would be for nothing, if so."""
        values = [value for value in _values(leaf) if value is not None]
        knob = KNOBS[name]
        if not knob.choices and any(values):
            rate = self.facts.rate or 1
            values = [0.05 / rate if name == "weight_decay" else _STRONG.get(name, RATE)]
        elif not values or (isinstance(leaf, Fixed) and not knob.choices):
            return None
        setting = _SETTINGS.get(name, {})
        try:
            without = self._trace(setting)
            # Every value of a choice must work, though one may be what the model has anyway.
            traces = [self._trace(setting | {name: value}) for value in values]
        except InputError as error:
            return str(error) if name in str(error) else f"{name}: {error}"
        except (MemoryError, OSError):
            raise
        except Exception as error:
            return f"{name} makes the training step fail. {type(error).__name__}: {error}"
        fixed_choice = isinstance(leaf, Fixed) and knob.choices
        if fixed_choice or None in without or any(trace != without for trace in traces):
            return None
        places = self.facts.survey.layers.get(name, ())
        if places and self.facts.thawing.issuperset(places):
            return None
        hint = f" It reaches {_some(places)}; is that frozen, or never used?" if places else ""
        return f"{name} changed neither the loss nor the update on a real batch.{hint}"


def _some(names: Any) -> str:
    names = list(names)
    more = f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else ""
    return ", ".join(names[:_SHOWN]) + more


def _notes(facts: Facts, space: Space, pretrained: str | None) -> list[str]:
    by_rate: dict[float, list[str]] = {}
    for layer, rate in facts.survey.dropout.items():
        by_rate.setdefault(rate, []).append(layer)
    rates = "; ".join(f"{rate:g} in {_some(names)}" for rate, names in by_rate.items())
    optimizers = " and ".join(facts.optimizers) or "no optimizer"
    decay = " and ".join(f"{value:g}" for value in facts.own_decay) if any(facts.own_decay) else ""
    notes = []
    if facts.kind in ("other", "subclass"):
        notes.append(
            f"The model counts as pretrained: {pretrained}."
            if pretrained
            else "The model doesn't count as pretrained."
        )
        if facts.flow and facts.flow.spared:
            notes.append(f"No knob touches {_some(facts.flow.spared)}, which makes the target.")
        notes.append(f"The model's own dropout: {rates or 'none'}.")
        if facts.idle_dropout:
            notes.append("It arrives in eval mode, so that acts only once the dropout knob is on.")
        notes.append(
            f"The model's own weight decay: {decay or 'none'}, under {optimizers} at a learning "
            f"rate of {facts.rate:g}."
        )
    if "l1" in leaves(space) and not facts.proximal:
        notes.append(f"Under {optimizers}, l1 is a subgradient: weights get small, but not zero.")
    if "norm" in leaves(space) and facts.survey.trained_norms:
        notes.append("Changing norm discards what the model's norm layers have already learned.")
    return notes

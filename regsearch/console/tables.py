"""The output of `regsearch check` and `regsearch knobs`."""

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table

from regsearch.knobs import EVERY, KNOBS, active_regularizers
from regsearch.spec.space import Choice, Dimension, Fixed, OneOf, leaves, parse_space

if TYPE_CHECKING:
    from regsearch.search.plan import Plan

_MODELS = {"mlp": "MLP", "convnet": "ConvNet", "subclass": "RegularizedModule", "other": "your own"}
_MOST_LAYERS = 6


def _console() -> Console:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    return console


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*row)
    return table


def _value(value: object) -> str:
    return "off" if value is None else f"{value:g}" if isinstance(value, float) else str(value)


def in_words(dimension: Dimension) -> str:
    if isinstance(dimension, Fixed):
        return f"{_value(dimension.value)} (fixed)"
    if isinstance(dimension, Choice):
        return ", ".join(map(_value, dimension.values))
    if isinstance(dimension, OneOf):
        return " or ".join(f"{key} {in_words(option)}" for key, option in dimension.options.items())
    return (
        "off, or " * dimension.optional
        + f"{dimension.low:g} to {dimension.high:g}"
        + ", log" * dimension.log
        + (f", in steps of {dimension.step:g}" if dimension.step else "")
    )


def _models(knob: str) -> str:
    return ", ".join(_MODELS[kind] for kind in KNOBS[knob].models)


def print_knobs() -> None:
    rows = (
        (
            name,
            knob.meaning,
            in_words(parse_space({name: knob.search})[name]),
            "any" if knob.models == EVERY else _models(name),
        )
        for name, knob in KNOBS.items()
    )
    _console().print(_table(("Knob", "Meaning", "Default range", "Models"), rows))


def _touched(plan: "Plan", key: str) -> str:
    dimension = plan.space[key]
    knobs = dimension.options if isinstance(dimension, OneOf) else [key]
    layers = list(dict.fromkeys(n for knob in knobs for n in plan.description.layers.get(knob, ())))
    more = f" and {len(layers) - _MOST_LAYERS} more" if len(layers) > _MOST_LAYERS else ""
    return ", ".join(layers[:_MOST_LAYERS]) + more


def _left_out(plan: "Plan") -> Iterable[tuple[str, str]]:
    """The regularizers that the default space lacks, by reason."""
    knobs: dict[str, list[str]] = {}
    for name in active_regularizers(dict.fromkeys(KNOBS.keys() - leaves(plan.space), 1)):
        why = plan.description.left_out.get(
            name, "not searched by default; name one under `search` to try it."
        )
        if plan.description.kind not in KNOBS[name].models:
            why = f"only for {_models(name)}."
        knobs.setdefault(why, []).append(name)
    return sorted((", ".join(sorted(names)), why) for why, names in knobs.items())


def print_plan(plan: "Plan") -> None:
    console, spec = _console(), plan.spec
    if plan.data:
        console.print(plan.data.summary, soft_wrap=True)
        columns = ((column.name, column.read_as, column.detail) for column in plan.data.columns)
        console.print(_table(("Column", "Read as", "Detail"), columns))
    for note in (*plan.data_notes, *plan.description.notes):
        console.print(note, soft_wrap=True)
    rows = (
        (key, in_words(dimension), _touched(plan, key)) for key, dimension in plan.space.items()
    )
    console.print(_table(("Search", "Values", "Touches"), rows))
    if spec.search is None:
        console.print(_table(("Left out", "Why"), _left_out(plan)))
    trials = "Trials until time runs out," if plan.trials == math.inf else f"{plan.trials} trials"
    batches = f" in batches of {spec.train.batch_size}" if spec.train.batch_size else ""
    console.print(
        f"{trials} of at most {spec.train.max_epochs} epochs{batches}, with patience "
        f"{_value(spec.train.patience)}, to {spec.objective.direction} {spec.objective.metric}.",
        soft_wrap=True,
    )

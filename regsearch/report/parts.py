"""What a page is made of. Every string here is plain text, which the template escapes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

# Told apart by colour-blind readers; shapes and dashes repeat the difference for print.
BLUE, ORANGE, GREY, INK = "#2563b0", "#d9620f", "#98a2ae", "#1c2530"
PALETTE = (BLUE, ORANGE, "#1a8f6a", "#b0498f", "#b08a00", "#3fa6d6")


@dataclass(frozen=True)
class Key:
    """One entry of a legend."""

    label: str
    colour: str
    shape: Literal["dot", "ring", "diamond", "up", "down", "cross", "line", "dashes", "block"]


@dataclass(frozen=True)
class Chart:
    title: str
    # Plotly's JSON. Users' text in it has been through `axes.label`.
    figure: dict[str, Any]
    keys: Sequence[Key] = ()


@dataclass(frozen=True)
class Span:
    """An estimate, its interval and a line to compare with, as shares of a cell's width."""

    point: float
    low: float
    high: float
    reference: float | None
    colour: str


@dataclass(frozen=True)
class Row:
    name: str
    cells: Sequence[str]
    detail: str = ""
    span: Span | None = None
    chosen: bool = False


@dataclass(frozen=True)
class Table:
    # The heading of the names, then of each cell.
    headings: Sequence[str]
    rows: Sequence[Row]


@dataclass(frozen=True)
class Section:
    id: str
    title: str
    note: str
    keys: Sequence[Key] = ()
    charts: Sequence[Chart] = ()
    table: Table | None = None
    # One bar, split among `keys` in these shares.
    shares: Sequence[float] = ()

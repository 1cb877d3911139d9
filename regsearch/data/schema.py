"""Every decision that turned a file into features, saved so that new rows get the same."""

import json
from collections.abc import Iterable
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from regsearch.data.arrays import as_images, brightest
from regsearch.data.encoders import Category, Date, Encoder, Number
from regsearch.data.layout import Layout
from regsearch.data.limits import check_table
from regsearch.data.names import listed, match_columns
from regsearch.data.tables import numbered
from regsearch.data.unlike import Seen, SeenNumbers, Unlike
from regsearch.data.values import FORMAT, Spelling
from regsearch.data.words import read_words
from regsearch.errors import InputError, did_you_mean

Label = bool | int | float | str


class Schema(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    format: int = FORMAT
    kind: Literal["table", "text", "images"]
    task: Literal["classification", "regression"]
    target: str
    classes: tuple[Label, ...] = ()
    layout: Layout = Layout()
    spelling: Spelling = Spelling()
    # A table.
    encoders: tuple[Annotated[Number | Date | Category, Field(discriminator="kind")], ...] = ()
    # The names that the columns of a plain array stand for, in order.
    array_columns: tuple[str, ...] = ()
    # Text.
    text: str | None = None
    vocabulary: tuple[str, ...] = ()
    folded_words: bool = False
    seen_words: Seen | None = None
    # Images: (channels, height, width), and whether pixels were bytes.
    image_shape: tuple[int, ...] = ()
    image_bytes: bool = False
    # Of each training image's brightest pixel.
    seen_pixels: SeenNumbers | None = None

    def to_json(self) -> str:
        return self.model_dump_json(indent=1)

    @classmethod
    def from_json(cls, text: str) -> "Schema":
        try:
            fields = json.loads(text)
            if fields["format"] == 1:
                _upgrade(fields)
            elif fields["format"] != FORMAT:
                raise InputError(
                    f"The saved schema has format {fields['format']}, and this version of "
                    f"regsearch reads up to {FORMAT}. Use the version that ran the study."
                )
            return cls.model_validate(fields)
        except (json.JSONDecodeError, KeyError, TypeError, ValidationError) as error:
            raise InputError(f"The saved schema is damaged: {error}") from None

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that new rows must have."""
        return (self.text,) if self.text else tuple(encoder.name for encoder in self.encoders)

    @property
    def sources(self) -> tuple[str, ...]:
        if self.text:
            return (self.text,) * len(self.vocabulary)
        return tuple(e.name for e in self.encoders for _ in e.numeric)

    @property
    def numeric(self) -> np.ndarray:
        flags = [False] * len(self.vocabulary)
        return np.array(flags or [each for e in self.encoders for each in e.numeric], bool)

    def encode(self, rows: pd.DataFrame | np.ndarray) -> Any:
        """Raw rows as features, laid out like `Dataset.x`."""
        return self.read(rows)[0]

    def read(self, rows: pd.DataFrame | np.ndarray) -> tuple[Any, list[Unlike]]:
        """The features, and the cells that are unlike those of training."""
        unlike: list[Unlike] = []
        if self.kind == "images":
            x = as_images(np.asarray(rows), self.image_shape, self.image_bytes)
            if seen := self.seen_pixels:
                pixels = numbered(pd.DataFrame({"x": brightest(x)}))["x"]
                shown = f"training's brightest pixels, {seen.low:.6g} to {seen.high:.6g}"
                unlike = seen.unlike(pixels, pixels.to_numpy(), shown)
            return x, unlike
        frame = self._as_frame(rows)
        found = self.find_columns(frame)
        if self.text:
            cells = frame[found[self.text]]
            x = read_words(cells, folded=self.folded_words).flags(self.vocabulary)
            if self.seen_words:
                empty = np.diff(x.indptr) == 0
                unlike = self.seen_words.unlike_empty(cells, empty, "without a known word")
            return x, unlike

        def read(encoder: Encoder) -> Any:
            cells = frame[found[encoder.name]].rename(encoder.name)
            values = encoder.read(cells, self.spelling)
            unlike.extend(encoder.unlike(cells, values, self.spelling))
            return values

        return self.assemble(map(read, self.encoders), len(frame)), unlike

    def find_columns(self, frame: pd.DataFrame) -> dict[str, str]:
        """The frame's name for each column that is needed."""
        found = match_columns(self.columns, list(frame.columns))
        absent = [name for name in self.columns if name not in found]
        if absent:
            spare = [name for name in frame.columns if name not in found.values()]
            advice = did_you_mean(absent[0], spare)
            if advice and not absent[0].isascii():
                advice += " If so, this file or the training file was read in the wrong encoding."
            raise InputError(
                f"The model needs {'columns' if absent[1:] else 'column'} {listed(absent, 12)}, "
                f"which the rows do not have.{advice}"
            )
        return found

    def assemble(self, values: Iterable[Any], rows: int) -> np.ndarray:
        """Features from what each encoder has read."""
        widths = [len(encoder.numeric) for encoder in self.encoders]
        widest = self.encoders[int(np.argmax(widths))].name
        advice = (
            f"Column {widest!r} gives {max(widths):,} of them. Use fewer rows, leave columns out "
            "with data.drop, or lower data.max_categories."
        )
        check_table(rows, sum(widths), advice)
        x = np.zeros((rows, sum(widths)), np.float32)
        start = 0
        for encoder, column, width in zip(self.encoders, values, widths, strict=True):
            encoder.write(column, x[:, start : start + width], self.spelling)
            start += width
        return x

    def _as_frame(self, rows: pd.DataFrame | np.ndarray) -> pd.DataFrame:
        if isinstance(rows, pd.DataFrame):
            if rows.index.name in ("line", "row"):
                return numbered(rows).set_axis(rows.index)
            if list(rows.columns) != list(range(len(self.array_columns))):
                return numbered(rows)
        array = np.asarray(rows)
        if self.text and array.ndim == 1:
            return numbered(pd.DataFrame({self.text: array}))
        if array.ndim != 2 or array.shape[1] != len(self.array_columns):
            raise InputError(
                f"Rows must be a DataFrame with the columns {listed(self.columns)}, or an array of "
                f"shape (rows, {len(self.array_columns)}); got shape {array.shape}."
            )
        return numbered(pd.DataFrame(array, columns=list(self.array_columns)))


def _upgrade(fields: dict[str, Any]) -> None:
    """From format 1, such that new rows get the features that they always did."""
    fields["format"] = FORMAT
    fields["spelling"]["format"] = 1
    for encoder in fields["encoders"]:
        if "dayfirst" in encoder:
            encoder["order"] = {True: "day", False: "month", None: None}[encoder.pop("dayfirst")]
            encoder["short_years"] = "-./"

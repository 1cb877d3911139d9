"""Every decision that turned a file into features, saved so that new rows get the same."""

import json
from collections.abc import Iterable
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from regsearch.data.arrays import as_images
from regsearch.data.encoders import Category, Date, Number
from regsearch.data.layout import Layout
from regsearch.data.limits import check_table
from regsearch.data.names import listed, match_columns
from regsearch.data.tables import numbered
from regsearch.data.values import Spelling
from regsearch.data.words import read_words
from regsearch.errors import InputError, did_you_mean

FORMAT = 1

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
    # Images: (channels, height, width), and whether pixels were bytes.
    image_shape: tuple[int, ...] = ()
    image_bytes: bool = False

    def to_json(self) -> str:
        return self.model_dump_json(indent=1)

    @classmethod
    def from_json(cls, text: str) -> "Schema":
        try:
            fields = json.loads(text)
            if fields["format"] != FORMAT:
                raise InputError(
                    f"The saved schema has format {fields['format']}, and this version of "
                    f"regsearch reads format {FORMAT}. Use the version that ran the study."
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
        if self.kind == "images":
            return as_images(np.asarray(rows), self.image_shape, self.image_bytes)
        frame = self._as_frame(rows)
        found = self.find_columns(frame)
        if self.text:
            return read_words(frame[found[self.text]]).flags(self.vocabulary)
        values = (e.read(frame[found[e.name]], self.spelling) for e in self.encoders)
        return self.assemble(values, len(frame))

    def find_columns(self, frame: pd.DataFrame) -> dict[str, str]:
        """The frame's name for each column that is needed."""
        found = match_columns(self.columns, list(frame.columns))
        absent = [name for name in self.columns if name not in found]
        if absent:
            spare = [name for name in frame.columns if name not in found.values()]
            raise InputError(
                f"The model needs {'columns' if absent[1:] else 'column'} {listed(absent, 12)}, "
                f"which the rows do not have.{did_you_mean(absent[0], spare)}"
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
            encoder.write(column, x[:, start : start + width])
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

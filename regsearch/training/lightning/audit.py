"""One look at a user's loaders: hashes that show when they change, and which rows may be scored."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from regsearch.errors import InputError
from regsearch.training.lightning.overlap import Overlap, find_overlap, must_repeat
from regsearch.training.lightning.row_hashes import MOST_ROWS, LoaderRows

LIMITED_ROWS = 4096


class NoTestRows(InputError):
    pass


def flattened(loaders: Any) -> Iterator[Any]:
    if isinstance(loaders, Mapping | list | tuple):
        for item in loaders.values() if isinstance(loaders, Mapping) else loaders:
            yield from flattened(item)
    else:
        yield from getattr(loaders, "flattened", [loaders])


def _each(loaders: Any) -> list[Any]:
    """A list may hold loaders, or be a loader of batches itself."""
    found = list(flattened(loaders))
    are_batches = not all(
        hasattr(each, "__iter__") and not hasattr(each, "shape") for each in found
    )
    return [loaders] if are_batches or isinstance(found[0] if found else "", str) else found


class Audit:
    def __init__(
        self, train: Any, validation: Any, *, seed: int, scored: int, limited: bool = False
    ) -> None:
        """`scored` numbers the validation loader that the objective comes from. If the Trainer is
        `limited` to some of the batches, fewer rows are read."""
        self.most = LIMITED_ROWS if limited else MOST_ROWS
        self.seed, self.place = seed, scored
        self.hashes: dict[str, str] = {}
        self.notes: list[str] = []
        self.train = self._read("train", train)
        self.repeats = any(map(must_repeat, self.train))
        self.validation_rows = self._read("validation", validation)
        self.validation = self._compare("validation", self.validation_rows, self.train, "training")
        self.test: list[Overlap] | None = None
        # Another loader may well go over the training rows, to follow their score.
        for overlap in self.validation[scored : scored + 1]:
            if overlap.too_few:
                raise InputError(
                    f"{overlap.left_out:,} of the {len(overlap.new):,} validation rows are "
                    "training rows too, so a score on them would reward memorizing. Give the "
                    "validation loader rows of its own."
                )

    def _read(self, name: str, loaders: Any) -> list[LoaderRows]:
        # Each has a seed of its own, or datasets that make up their rows would make the same.
        seed = self.seed + 10 * ("train", "validation", "test").index(name)
        each = [] if loaders is None else _each(loaders)
        if any(isinstance(getattr(one, "dataset", one), Iterator) for one in each):
            return []
        try:
            read = [LoaderRows(loader, seed, most=self.most) for loader in each]
        except (MemoryError, OSError):
            raise
        except Exception as error:
            self.notes.append(
                f"The {name} loader's rows weren't compared with the others', as they can't be "
                f"read one by one. {type(error).__name__}: {error}"
            )
            return []
        if read and None not in (digests := [rows.digest() for rows in read]):
            self.hashes[name] = hashlib.sha256(repr(digests).encode()).hexdigest()[:16]
        return read

    def _compare(
        self, name: str, read: Sequence[LoaderRows], before: Sequence[LoaderRows], seen: str
    ) -> list[Overlap]:
        overlaps = [find_overlap(before, rows) for rows in read]
        scored = overlaps[min(self.place, len(overlaps) - 1)] if overlaps else None
        if not (scored and scored.left_out):
            return []
        share = f"{scored.left_out:,} of the {len(scored.new):,} {name} rows"
        if len(scored.new) == 1 and self.repeats:
            self.notes.append(
                f"The {name} loader repeats a {seen} item, such as one whole graph. Keeping the "
                "scored part of it apart is left to the module."
            )
            return []
        if self.repeats:
            self.notes.append(
                f"{share} equal {seen} rows. They are scored all the same, since so few "
                "different rows are possible that new ones would too."
            )
            return []
        self.notes.append(f"{share} are {seen} rows too, and are left out of the scores.")
        return overlaps

    def add_test(self, loaders: Any) -> None:
        before = [*self.train, *self.validation_rows]
        self.test = self._compare(
            "test", self._read("test", loaders), before, "training or validation"
        )

    def scored(self, validation: Callable[[], Any], test: Callable[[], Any] | None) -> Any:
        """The loaders to validate on, less the rows seen before. `test` stands in, if given."""
        loaders = validation()
        if test is None:
            return _without_seen(loaders, self.validation)
        count, overlaps = len(_each(loaders)), self.test or []
        if overlaps and overlaps[self.place if len(overlaps) == count else 0].too_few:
            raise NoTestRows("Too few test rows are left to score.")
        tested = _without_seen(test(), overlaps)
        if len(each := _each(tested)) == count:
            return tested
        # The objective may be named after any of the validation loaders.
        return each[0] if count == 1 else [each[0]] * count


def _without_seen(loaders: Any, overlaps: Sequence[Overlap]) -> Any:
    if not overlaps:
        return loaders
    each = [
        loader if overlap.too_few else overlap.without_seen(loader)
        for loader, overlap in zip(_each(loaders), overlaps, strict=True)
    ]
    return each if len(each) > 1 else each[0]

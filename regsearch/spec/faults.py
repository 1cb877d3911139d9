"""Collecting every mistake in a file, each with its place, for one error."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from regsearch.errors import InputError, did_you_mean
from regsearch.spec.secrets import redact

# The way from the top of a file to one value: mapping keys and list positions.
Key = tuple[Any, ...]

MOST_LISTED = 50


@dataclass(frozen=True)
class Place:
    """Where a value was written, and the folder that its relative paths start from."""

    source: str
    folder: Path
    line: int = 0

    def __str__(self) -> str:
        return f"{self.source}:{self.line}" if self.line else self.source


class Faults:
    def __init__(self, subject: str) -> None:
        self.subject = subject
        self.places: dict[Key, Place] = {(): Place("", Path.cwd())}
        self._found: list[tuple[Place, Key, str]] = []
        self._wrong: set[Key] = set()

    def place(self, key: Key) -> Place:
        """The place of the key or, if it was left out, of the nearest section around it."""
        while key not in self.places:
            key = key[:-1]
        return self.places[key]

    def add(self, key: Key, message: str, *, final: bool = True) -> None:
        """Note a mistake. A final one hides those that follow from it, at or under its key."""
        if any(key[:length] in self._wrong for length in range(len(key) + 1)):
            return
        self._found.append((self.place(key), key, message))
        if final:
            self._wrong.add(key)

    def has(self, *key: Any) -> bool:
        """Whether the key, or anything under it, is wrong."""
        return any(wrong[: len(key)] == key for wrong in self._wrong)

    def unknown(self, key: Key, known: Iterable[str], homes: Mapping[str, str] = {}) -> None:
        """Note an unknown key. `homes` gives the right place for keys known elsewhere."""
        if self.full:
            return self.add(key, "unknown key.")
        name, known = str(key[-1]), list(known)
        if name.partition(":")[0] in known:
            hint = " Put a space after the colon."
        elif name.isdigit():
            hint = " Write decimals with a point: a comma starts a new entry."
        elif name in homes:
            hint = f" Did you mean {homes[name]!r}?"
        else:
            hint = did_you_mean(name, known) or f" The keys here are {', '.join(known)}."
        self.add(key, f"unknown key.{hint}")

    @property
    def full(self) -> bool:
        """Whether further mistakes will only be counted, so that spellings aren't worth finding."""
        return len(self._found) >= MOST_LISTED

    def raise_if_any(self) -> None:
        if not self._found:
            return
        listed = sorted(self._found[:MOST_LISTED], key=lambda fault: fault[0].line)
        lines = [
            ": ".join(part for part in (str(place), dotted(key), message) if part)
            for place, key, message in listed
        ]
        if len(self._found) > len(listed):
            lines.append(f"and {len(self._found) - len(listed):,} more.")
        if len(lines) > 1:
            lines.insert(0, f"The {self.subject} has {len(self._found):,} mistakes:")
        raise InputError(redact("\n  ".join(lines)))


def dotted(key: Key) -> str:
    return ".".join(str(part) for part in key)


def shown(value: Any) -> str:
    """A value, short enough for a message."""
    text = "nothing" if value is None else redact(repr(value))
    return text if len(text) <= 60 else f"{text[:57]}..."

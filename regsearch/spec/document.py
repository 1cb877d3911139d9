"""Reading YAML, or a dict of the same shape, into plain data, noting where each value was."""

import os
import warnings
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from regsearch.errors import InputError, did_you_mean
from regsearch.spec.encodings import WESTERN, fitting_encodings
from regsearch.spec.faults import Faults, Key, Place, dotted, shown
from regsearch.spec.secrets import redact

MOST_BYTES = 256_000
MOST_VALUES = 50_000
MOST_DEPTH = 40

_CORE = "tag:yaml.org,2002:"
_TEXT_TAGS = {_CORE + name for name in ("str", "timestamp", "value", "merge")}
_VALUE_TAGS = {_CORE + name for name in ("null", "bool", "int", "float")}
_CURLY_QUOTES = tuple("“”„‘’‚«»")
_ODD_SPACES = "\u00a0\u2007\u202f\u200b\u3000"


def read_document(
    source: str | os.PathLike[str] | Mapping[str, Any],
    faults: Faults,
    verbatim: Collection[Key] = (),
) -> dict[Any, Any]:
    """The source's keys and values, as a fresh dict. Values under `verbatim` stay as typed."""
    if isinstance(source, Mapping):
        return _copy(source, ())
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"The {faults.subject} must be a path or a dict; got {shown(source)}.")
    path = Path(os.path.expanduser(source))
    text = _read_text(path)
    place = Place(os.fspath(source), path.parent.resolve())
    faults.places[()] = place
    data = parse_yaml(text, (), place, faults, verbatim)
    if data is not None and not isinstance(data, dict):
        raise InputError(f"{place}: must be YAML, with lines of `key: value`; got {shown(data)}.")
    return data or {}


def missing_file(path: Path) -> str:
    """Say that there is no such file, and which one was probably meant."""
    try:
        hint = did_you_mean(path.name, os.listdir(path.parent)[:2000])
    except (OSError, ValueError):
        hint = ""
    if "\\" in path.name:
        hint = " Write folders with /, which works on every system."
    return f"there is no file {path}.{hint}"


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            contents = file.read(MOST_BYTES + 1)
    except (FileNotFoundError, ValueError):
        raise InputError(redact(f"T{missing_file(path)[1:]}")) from None
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from None
    if len(contents) > MOST_BYTES:
        raise InputError(f"{path}: a study or runner file may hold at most {MOST_BYTES:,} bytes.")
    if not (fitting := fitting_encodings(contents, WESTERN)):
        raise InputError(f"{path}: is not text in a known encoding. Save it as UTF-8.")
    return contents.decode(fitting[0]).removeprefix("\ufeff")


def parse_yaml(
    text: str, key: Key, place: Place, faults: Faults, verbatim: Collection[Key] = ()
) -> Any:
    """The value that the text gives for `key`. Only a whole file has its lines numbered."""
    reader = _Reader(key, place, faults, verbatim)
    try:
        with warnings.catch_warnings(action="ignore"):
            documents = [
                node for node in reader.yaml.compose_all(text) if node.tag != _CORE + "null"
            ]
            if len(documents) > 1:
                raise InputError(f"{reader.at(documents[1])}: a second YAML document starts here.")
            return reader.value(documents[0], key) if documents else None
    except RecursionError:
        raise InputError(f"{place}: nests more than {MOST_DEPTH} levels deep.") from None
    except InputError:
        raise
    # ruamel.yaml also answers some bad directives and escapes with built-in errors.
    except (YAMLError, AssertionError, ValueError, OverflowError) as error:
        line, message = _syntax_fault(error, text)
        raise InputError(
            redact(f"{place if key else replace(place, line=line)}: {message}")
        ) from None


def _syntax_fault(error: Exception, text: str) -> tuple[int, str]:
    """The line and the cause. It never quotes the line, which may hold a password."""
    mark, start = getattr(error, "problem_mark", None), getattr(error, "context_mark", None)
    if mark is None:
        if not hasattr(error, "position"):
            return 0, "not valid YAML."
        return text.count("\n", 0, error.position) + 1, "has a control character; delete it."
    lines = text.splitlines()
    first = start.line if start else max(mark.line - 1, 0)
    for number in (mark.line, first):
        line = "".join(lines[number : number + 1]).partition(" #")[0]
        if line.startswith("```"):
            return number + 1, "has a Markdown fence. Keep only the lines between the fences."
        if "\t" in line:
            return number + 1, "has a tab. YAML is laid out with spaces."
        if any(space in line for space in _ODD_SPACES):
            return number + 1, "has a no-break or invisible space. Type ordinary spaces."
        if any(quote in line for quote in _CURLY_QUOTES):
            return number + 1, 'has curly quotes. Type straight ones (").'
    problem, context = getattr(error, "problem", ""), getattr(error, "context", "") or ""
    message = f"not valid YAML: {problem}."
    if "escape" in problem or "hex" in problem:
        message += " Write a path with /, or put it in single quotes."
    elif "flow" in context and "${" in "".join(lines[mark.line : mark.line + 1]):
        message += " Inside braces or brackets, put quotes around a value with a ${VARIABLE}."
    elif "block" not in context and start and start.line != mark.line:
        message += f" Look at what starts on line {start.line + 1}."
    elif "block" in context or "mapping values" in problem:
        message += " Check the indentation, and that a space follows each key's colon."
    return mark.line + 1, message


class _Reader:
    """Walks YAML's nodes itself, to list every duplicate key and to count what aliases add."""

    def __init__(self, key: Key, place: Place, faults: Faults, verbatim: Collection[Key]) -> None:
        self.yaml = YAML(typ="safe", pure=True)
        self.numbered = not key
        self.place = place
        self.faults = faults
        self.verbatim = verbatim
        self.values_read = 0

    def at(self, node: Node) -> Place:
        return replace(self.place, line=node.start_mark.line + 1) if self.numbered else self.place

    def count(self, node: Node, depth: int) -> None:
        self.values_read += 1
        if self.values_read > MOST_VALUES:
            raise InputError(
                f"{self.place}: holds more than {MOST_VALUES:,} values, with its aliases expanded."
            )
        if depth > MOST_DEPTH:
            raise InputError(f"{self.at(node)}: nests more than {MOST_DEPTH} levels deep.")

    def value(self, node: Node, key: Key) -> Any:
        self.count(node, len(key))
        if isinstance(node, MappingNode) and node.tag == _CORE + "map":
            mapping = {}
            for name, (name_node, item) in self.entries(node, key, len(key)).items():
                self.faults.places[*key, name] = self.at(name_node)
                mapping[name] = self.value(item, (*key, name))
            return mapping
        if isinstance(node, SequenceNode) and node.tag == _CORE + "seq":
            for position, item in enumerate(node.value):
                self.faults.places[*key, position] = self.at(item)
            return [self.value(item, (*key, position)) for position, item in enumerate(node.value)]
        if node.tag in _VALUE_TAGS - {_CORE + "null"} and (
            key in self.verbatim or key[:-1] in self.verbatim
        ):
            return node.value
        return self.scalar(node, key)

    def scalar(self, node: Node, key: Key) -> Any:
        if not isinstance(node, ScalarNode) or node.tag not in _TEXT_TAGS | _VALUE_TAGS:
            raise InputError(
                f"{self.at(node)}: {dotted(key) or 'the file'} must hold only plain keys and "
                "values, with no !tags. Put quotes around text that starts with !, { or [."
            )
        if node.tag in _TEXT_TAGS:
            if not node.style and node.value.startswith(_CURLY_QUOTES):
                self.faults.add(key, 'has curly quotes. Type straight ones (").')
            elif not node.style and node.value != node.value.strip(_ODD_SPACES):
                self.faults.add(key, "has a no-break or invisible space. Type ordinary spaces.")
            return node.value
        try:
            return self.yaml.constructor.construct_object(node)
        except (ValueError, LookupError):
            return node.value

    def entries(self, node: Node, key: Key, depth: int) -> dict[Any, tuple[Node, Node]]:
        """A mapping's key and value nodes by name, with those that `<<` merges in."""
        if not isinstance(node, MappingNode):
            raise InputError(f"{self.at(node)}: `<<` merges only mappings.")
        own: dict[Any, tuple[Node, Node]] = {}
        merged: dict[Any, tuple[Node, Node]] = {}
        for name_node, item in node.value:
            self.count(name_node, depth)
            if name_node.tag == _CORE + "merge":
                for other in item.value if isinstance(item, SequenceNode) else [item]:
                    merged = self.entries(other, key, depth + 1) | merged
                continue
            spelled = (*key, name_node.value) if isinstance(name_node, ScalarNode) else key
            self.faults.places[spelled or (None,)] = self.at(name_node)
            name = self.scalar(name_node, spelled)
            if name in own:
                first = self.at(own[name][0]).line
                also = f"; it is also on line {first}" if first else ""
                self.faults.add((*key, name), f"is given twice{also}.", final=False)
            own[name] = name_node, item
        return merged | own


def _copy(value: Any, key: Key) -> Any:
    """Fresh containers around the same objects, so that the caller's dict is never changed."""
    if len(key) > MOST_DEPTH:
        raise InputError(f"{dotted(key[:3])}: nests more than {MOST_DEPTH} levels deep.")
    # Among a user's arguments, any other kind of mapping is an object to pass on as it is.
    if type(value) is dict or (isinstance(value, Mapping) and "init_args" not in key[:-1]):
        return {name: _copy(item, (*key, name)) for name, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_copy(item, (*key, position)) for position, item in enumerate(value))
    return value

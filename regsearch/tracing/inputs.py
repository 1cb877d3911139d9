"""Where the inputs can be changed so that the network sees it and the target doesn't."""

from dataclasses import dataclass, replace
from math import prod
from typing import Literal

from regsearch.tracing.graph import Call, Graph, Node, spread_of
from regsearch.tracing.nested import Path, matches, path_name
from regsearch.tracing.roles import Roles, ancestors, inside, layer_of

# With no convolution to say so, an axis holds channels if it is at most this long.
MOST_CHANNELS = 4


@dataclass(frozen=True)
class Site:
    """A tensor in the batch, an argument of a layer, or an embedding's output."""

    place: Literal["batch", "argument", "output"]
    layer: str = ""
    path: Path = ()
    shape: tuple[int, ...] = ()
    # Of an image: such as "bchw", "bhwc", "bhw", or "chw" for one of a list.
    axes: str = ""
    spread: float = 1.0
    # Whether a convolution reads it.
    convolved: bool = False

    @property
    def name(self) -> str:
        if self.place == "batch":
            return path_name(self.path)
        what = "input" if self.place == "argument" else "output"
        return f"the {what} of {self.layer or 'forward'}"


def _is_convolution(reader: Node) -> bool:
    return reader.op in ("conv2d", "conv_transpose2d")


def _image_axes(shape: tuple[int, ...], reader: Node, reordered: bool, listed: bool) -> str:
    convolved, read = _is_convolution(reader), reader.data.shape
    channels = (read[-3],) if convolved else range(1, MOST_CHANNELS + 1)
    if len(shape) == 4 or (len(shape) == 3 and listed):
        first, last = shape[-3] in channels, shape[-1] in channels
        if not (first or last):
            first, last = shape[-3] <= MOST_CHANNELS, shape[-1] <= MOST_CHANNELS
        if first or last or (convolved and len(shape) == 4):
            last = last if first != last else reordered
            return ("bhwc" if last else "bchw")[-len(shape) :]
    if len(shape) == 3 or (len(shape) == 2 and listed):
        flattened = shape[-1] == shape[-2] and read[-1] == prod(shape[-2:])
        if convolved or flattened:
            return "bhw"[-len(shape) :]
    return ""


class Inputs:
    def __init__(self, graph: Graph, roles: Roles) -> None:
        self.graph, self.roles, self.readers = graph, roles, roles.readers()
        values = self._values()
        read = {
            path: graph.batch[path]
            for path, node in graph.inputs.items()
            if node in self.readers and node in values
        }
        # Beside real inputs, a 0/1 mask, a label or a step number isn't one.
        for is_real in (
            lambda x: x.is_floating_point() or x.dim() > 2,
            lambda x: x.dim() > 1,
            lambda x: bool(((x.to_dense() != 0) & (x.to_dense() != 1)).any()),
        ):
            read = {path: x for path, x in read.items() if is_real(x)} or read
        self.paths = set(read)
        # The float nodes that are rounded or compared before any weights see them, as numbers of
        # categories are. Noise would change their meaning.
        self.rounded = {
            node
            for node in roles.live
            if not (node.is_float or node.hidden) and any(v.is_float for v in node.sources)
        }

    def _values(self) -> set[Node]:
        """Whatever is read as a quantity, not looked up in a table."""
        products = [node for node in self.roles.network if "embedding" not in node.op]
        return ancestors(
            (node.data.node for node in products if node.data.is_float),
            lambda node, _: not node.weighted,
        )

    def pattern(self, path: Path) -> Path:
        """A list of like tensors may be of any length in the next batch."""
        batch, pattern = self.graph.batch, (*path[:-1], ...)
        if len(path) < 2 or not isinstance(path[-1], int):
            return path
        kinds = {
            (other in self.paths, self.graph.inputs[other] in self.roles.target, x.dim(), x.dtype)
            for other, x in batch.items()
            if matches(other, pattern)
        }
        return pattern if len(kinds) == 1 else path

    def _site(self, site: Site, node: Node) -> Site:
        reader, reordered = self.readers[node]
        axes = _image_axes(site.shape, reader, reordered, listed=... in site.path)
        return replace(site, axes=axes, convolved=_is_convolution(reader))

    def in_batch(self) -> list[Site]:
        sites = {}
        for path, x in self.graph.batch.items():
            if path in self.paths and (pattern := self.pattern(path)) not in sites:
                spread = spread_of(x.flatten() if ... in pattern else x)
                site = Site("batch", path=pattern, shape=tuple(x.shape), spread=spread)
                sites[pattern] = self._site(site, self.graph.inputs[path])
        return list(sites.values())

    def sites(self) -> list[Site]:
        unsafe = self.roles.target | ancestors(self.rounded)
        nodes = [self.graph.inputs[path] for path in self.paths]
        if nodes and all(node.is_float and node not in unsafe for node in nodes):
            return self.in_batch()
        return self._arguments() or self._embeddings()

    def _arguments(self) -> list[Site]:
        """Of the outermost layers that read the inputs and have nothing to do with the target."""
        roles = self.roles
        # A trained layer may make the target in another call, which gets no noise.
        unsafe = (
            {node for node in roles.target if not node.hidden} | roles.comparisons | self.rounded
        )
        spoiled = {call.name for node in unsafe for call in node.calls}
        spoiled |= {call.name for node in roles.target for call in node.calls} - set(roles.shared)
        # A layer may also hand its input back, for the loss to use.
        spoiled |= {c.name for c in self.graph.calls if any(v.node in unsafe for v in c.outputs)}
        sites: dict[tuple[str, Path], Site] = {}
        for reader in self.roles.network:
            for call in reader.calls:
                if call.name not in spoiled and (found := self._read_by(call)):
                    sites |= {(site.layer, site.path): site for site in found}
                    break
        return list(sites.values())

    def _read_by(self, call: Call) -> list[Site]:
        return [
            self._site(Site("argument", call.name, path, value.shape, spread=spread), value.node)
            for path, spread in call.spreads.items()
            if (value := call.arguments[path]).node in self.readers
            and value.node.paths & self.paths
        ]

    def _embeddings(self) -> list[Site]:
        tables = {
            layer_of(node): max(v.shape[0] for v in node.sources if v.node.parameters)
            for node in self.roles.network
            if "embedding" in node.op and not node.data.node.hidden
            if node.calls and [value.node for value in node.calls[-1].outputs] == [node]
        }
        # A table of one or two rows marks segments of the text.
        names = [name for name, rows in tables.items() if rows > 2] or list(tables)
        names = names if self.graph.batch else names[:1]
        return [Site("output", name) for name in names if not inside(name, self.roles.spared)]

"""Which operations of a step make the prediction, and which make what it is compared with."""

import re
from collections.abc import Callable, Iterable

from regsearch.tracing.graph import Graph, Node, Value

_LOSS = re.compile(r".*(loss|cross_entropy|kl_div|cosine_similarity|pairwise_distance).*")
_DIFFERENCE = ("sub", "rsub", "subtract", "isub")
_JOINING = ("cat", "concat", "concatenate", "stack", "hstack", "column_stack")
# A learned part that is added to a fixed one, as an adapter's is, still makes the prediction.
_BUILDING = ("add", "radd", "iadd", *_JOINING)


def ancestors(
    nodes: Iterable[Node], through: Callable[[Node, Value], bool] = lambda node, value: True
) -> set[Node]:
    """These nodes and all that they come from, along the edges that `through` accepts."""
    found = set(nodes)
    waiting = list(found)
    while waiting:
        node = waiting.pop()
        for value in node.sources:
            if value.node not in found and through(node, value):
                found.add(value.node)
                waiting.append(value.node)
    return found


def _before(nodes: Iterable[Node]) -> set[Node]:
    return ancestors(value.node for node in nodes for value in node.sources)


def _layers(nodes: Iterable[Node]) -> set[str]:
    return {call.name for node in nodes for call in node.calls}


def inside(name: str, layers: Iterable[str]) -> bool:
    return any(name == layer or name.startswith(f"{layer}.") for layer in layers)


def _compares(node: Node) -> bool:
    return node.op in _DIFFERENCE or bool(_LOSS.fullmatch(node.op))


def outermost(names: set[str]) -> list[str]:
    return sorted(name for name in names if not inside(name, names - {name}))


def _fixed_data(node: Node) -> list[Node]:
    return [
        value.node
        for value in node.sources
        if not value.learned and (value.node.paths or value.node.hidden)
    ]


class Roles:
    def __init__(self, graph: Graph) -> None:
        # Whatever doesn't reach a loss, such as a metric, has no role.
        self.live = live = ancestors(graph.losses)
        weighted = [node for node in graph.nodes if node in live and node.weighted]
        self.trained = trained = {
            node
            for node in weighted
            if any(value.node.parameters and value.node.trainable for value in node.sources)
        }
        feeding = _before(trained)

        # After the last trained layer, the prediction meets data that no gradient reaches.
        meetings = [
            node
            for node in live - feeding - trained
            if node.op not in _BUILDING and _fixed_data(node)
            if any(value.learned and not value.node.parameters for value in node.sources)
        ]
        # Meetings on the way to a loss function or a difference, as with a mask, still predict.
        early = _before(filter(_compares, meetings))
        self.comparisons = {node for node in meetings if node not in early}
        self.target = ancestors(fixed for node in self.comparisons for fixed in _fixed_data(node))
        for node in live - feeding - trained - early:
            sides = (
                [ancestors([value.node]) for value in node.sources[:2] if value.learned]
                if _compares(node)
                else []
            )
            # Two learned sides, and frozen layers on just one: a teacher behind a trained adapter.
            frozen = [{n for n in side if n.hidden and not n.trainable} for side in sides]
            if len(sides) == 2 and not all(frozen):
                self.target |= ancestors(frozen[0] | frozen[1])
            # A loss that can't be looked into may have read any part of the batch.
            if node.op == "opaque":
                self.target |= set(graph.inputs.values())

        training = _layers(node for node in feeding | trained if node.learned)
        making = _layers(node for node in self.target if node.hidden)
        # Layers that make the target and nothing that is trained; and those that make both.
        self.spared = outermost(making - training - {""})
        self.shared = sorted(making & training)

        self.network = [node for node in weighted if not inside(layer_of(node), self.spared)]
        # The layers that read data which no weights have touched.
        self.first = {layer_of(node) for node in self.network if not node.data.node.hidden}

    def reaching_loss_directly(self, graph: Graph) -> set[Node]:
        """The nodes with a way to the loss that passes through no later layer's weights."""
        # What goes into a layer that also reads data, as a discriminator does, is an output.
        read = [node.data.node for node in self.network if layer_of(node) in self.first - {""}]
        network = set(self.network)
        return ancestors([*graph.losses, *read], lambda node, _: node not in network)

    def readers(self) -> dict[Node, tuple[Node, bool]]:
        """For each node of data that enters the network: the weighted node that reads it, and
        whether its axes are reordered on the way there."""
        found: dict[Node, tuple[Node, bool]] = {}
        for reader in self.network:
            waiting = [(reader.data.node, False)]
            while waiting:
                node, reordered = waiting.pop()
                # Data joined to hidden units is an input; data that scales them is a mask.
                passes = not node.hidden or node.op in _JOINING or len(node.sources) == 1
                if node not in found and passes and not node.weighted:
                    found[node] = reader, reordered
                    reordered |= node.op in ("permute", "movedim", "moveaxis", "transpose")
                    waiting += [(value.node, reordered) for value in node.sources]
        return {node: way for node, way in found.items() if node.paths and not node.hidden}


def layer_of(node: Node) -> str:
    return node.calls[-1].name if node.calls else ""

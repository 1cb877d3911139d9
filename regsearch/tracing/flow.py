"""`watch` runs one training step, undoes it, and says where each kind of knob may act."""

import re
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from regsearch.errors import InputError
from regsearch.tracing.dry_run import default_step, disarm, new_optimizers, preserved
from regsearch.tracing.graph import Graph
from regsearch.tracing.images import Images, find_images
from regsearch.tracing.inputs import Inputs, Site
from regsearch.tracing.nested import leaves, mapped
from regsearch.tracing.roles import Roles, ancestors, layer_of, outermost

_NORMALIZING = re.compile(r".*(norm|normalize|std|var|var_mean|std_mean)")


@dataclass(frozen=True)
class Flow:
    """Layers go by their names in `named_modules()`."""

    # The outermost layers that make the target, such as a teacher. No knob touches them.
    spared: tuple[str, ...] = ()
    # The outermost layers with weights that the step didn't use; and those of them that aren't
    # trained, which may make the target at another time.
    unused: tuple[str, ...] = ()
    idle: tuple[str, ...] = ()
    # Trained layers whose output reaches the loss only through later layers.
    hidden: tuple[str, ...] = ()
    # Layers whose output reaches it with no other layer between.
    outputs: tuple[str, ...] = ()
    # Layers that only ever read the output of earlier ones.
    receivers: tuple[str, ...] = ()
    # Trained layers that are also called to make the target.
    shared: tuple[str, ...] = ()
    # Parameters that are normalized before they are used as weights.
    normalized: tuple[str, ...] = ()
    # Each call of a dropout function: the layer that made it, and the rate.
    dropouts: tuple[tuple[str, float], ...] = ()
    inputs: tuple[Site, ...] = ()
    images: Images = Images()  # noqa: RUF009

    @property
    def untouched(self) -> tuple[str, ...]:
        return self.spared + self.idle


class NoLoss(InputError):
    """The step skipped its batch."""


def watch(
    module: nn.Module,
    batch: Any,
    *,
    step: Callable[[Any], Any] | None = None,
    optimizers: list[Optimizer] | None = None,
    prepare: Callable[[], None] = lambda: None,
) -> Flow:
    """Whatever `prepare` does to the module beforehand is undone too."""
    step = step or partial(default_step, module)
    with preserved(module), torch.enable_grad(), warnings.catch_warnings(action="ignore"):
        prepare()
        optimizers = new_optimizers(module) if optimizers is None else optimizers
        batch = mapped(batch, lambda x: x.detach().clone())
        graph = _new_graph(module, batch, optimizers)
        disarm(module, optimizers, graph.note_loss)
        try:
            # A step may edit its batch.
            _record(graph, step, mapped(batch, lambda x: x))
        except (InputError, MemoryError, torch.OutOfMemoryError):
            raise
        except Exception as error:
            # After `manual_backward`, a step may go on to read gradients, and there are none.
            if not graph.losses or getattr(module, "automatic_optimization", True):
                raise InputError(
                    f"A trial run of {type(module).__name__}'s training step failed. "
                    f"{type(error).__name__}: {error}"
                ) from error
    return _read(module, graph)


def watch_real_step(
    module: nn.Module, batch: Any, step: Callable[[Any], Any], optimizers: list[Optimizer]
) -> tuple[Any, Flow | None]:
    """The step's result, and what it showed. Nothing is undone."""
    graph = _new_graph(module, batch, optimizers)
    result = _record(graph, step, batch)
    try:
        return result, _read(module, graph)
    except InputError:
        return result, None


def _new_graph(module: nn.Module, batch: Any, optimizers: list[Optimizer]) -> Graph:
    moved = [p for each in optimizers for group in each.param_groups for p in group["params"]]
    return Graph(module, batch, {id(p) for p in moved or module.parameters() if p.requires_grad})


def _record(graph: Graph, step: Callable[[Any], Any], batch: Any) -> Any:
    with graph.recording():
        result = step(batch)
    has_loss = isinstance(result, Mapping) and isinstance(result.get("loss"), Tensor)
    for _, loss in leaves(result["loss"] if has_loss else result):
        graph.note_loss(loss)
    return result


def _unused(module: nn.Module, graph: Graph, roles: Roles) -> tuple[list[str], list[str]]:
    parameters = {
        name: node for node in graph.nodes if node.op == "parameter" for name in node.parameters
    }
    nodes = {id(p): parameters.get(name) for name, p in module.named_parameters()}
    unused, idle = set(), set()
    for name, layer in module.named_modules():
        own = [node for p in layer.parameters() if (node := nodes[id(p)])]
        if own and name and not roles.live.intersection(own):
            unused.add(name)
            idle |= set() if any(node.trainable for node in own) else {name}
    return outermost(unused), outermost(idle)


def _read(module: nn.Module, graph: Graph) -> Flow:
    if not graph.losses:
        raise NoLoss(f"{type(module).__name__}'s training step gave no loss.")
    roles = Roles(graph)
    if not (roles.network and any(loss.trainable for loss in graph.losses)):
        raise InputError(f"No layer of {type(module).__name__} was seen to lead to its loss.")
    unused, idle = _unused(module, graph, roles)
    direct, inputs = roles.reaching_loss_directly(graph), Inputs(graph, roles)
    layers = dict.fromkeys(map(layer_of, roles.network))
    outputs = {call.name for call in graph.calls if any(v.node in direct for v in call.outputs)}
    trained = set(map(layer_of, roles.trained))
    weights = ancestors(v.node for n in roles.network for v in n.sources if v.node.parameters)
    normalized = [node.parameters for node in weights if _NORMALIZING.fullmatch(node.op)]
    return Flow(
        spared=tuple(roles.spared),
        unused=tuple(unused),
        idle=tuple(idle),
        hidden=tuple(name for name in layers if name in trained - outputs),
        outputs=tuple(name for name in layers if name in outputs),
        receivers=tuple(name for name in layers if name not in roles.first),
        shared=tuple(roles.shared),
        normalized=tuple(sorted(frozenset().union(*normalized))),
        dropouts=tuple(graph.dropouts),
        inputs=tuple(inputs.sites()),
        images=find_images(inputs),
    )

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
from regsearch.tracing.roles import Roles, ancestors, layer_of

_NORMALIZING = re.compile(r".*(norm|normalize|std|var|var_mean|std_mean)")


@dataclass(frozen=True)
class Flow:
    """Layers go by their names in `named_modules()`."""

    # The outermost layers that make the target, such as a teacher. No knob touches them.
    spared: tuple[str, ...] = ()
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
        disarm(module, optimizers)
        graph = _record(module, batch, step, optimizers)
    roles = Roles(graph)
    if not roles.network:
        raise InputError(f"No layer of {type(module).__name__} was seen to lead to its loss.")
    direct, inputs = roles.reaching_loss_directly(graph), Inputs(graph, roles)
    layers = dict.fromkeys(map(layer_of, roles.network))
    outputs = {call.name for call in graph.calls if any(v.node in direct for v in call.outputs)}
    trained = set(map(layer_of, roles.trained))
    weights = ancestors(v.node for n in roles.network for v in n.sources if v.node.parameters)
    normalized = [node.parameters for node in weights if _NORMALIZING.fullmatch(node.op)]
    return Flow(
        spared=tuple(roles.spared),
        hidden=tuple(name for name in layers if name in trained - outputs),
        outputs=tuple(name for name in layers if name in outputs),
        receivers=tuple(name for name in layers if name not in roles.first),
        shared=tuple(roles.shared),
        normalized=tuple(sorted(frozenset().union(*normalized))),
        dropouts=tuple(graph.dropouts),
        inputs=tuple(inputs.sites()),
        images=find_images(inputs),
    )


def _record(
    module: nn.Module, batch: Any, step: Callable[[Any], Any], optimizers: list[Optimizer]
) -> Graph:
    moved = [p for each in optimizers for group in each.param_groups for p in group["params"]]
    trained = {
        id(parameter) for parameter in moved or module.parameters() if parameter.requires_grad
    }
    batch = mapped(batch, lambda x: x.detach().clone())
    graph = Graph(module, batch, trained)
    try:
        with graph.recording():
            # A step may edit its batch.
            result = step(mapped(batch, lambda x: x))
    except (InputError, MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        # A step that calls `backward` itself may go on to read gradients, and there are none.
        if graph.losses:
            return graph
        raise InputError(
            f"A trial run of {type(module).__name__}'s training step failed. "
            f"{type(error).__name__}: {error}"
        ) from error
    if isinstance(result, Mapping) and isinstance(result.get("loss"), Tensor):
        result = result["loss"]
    graph.losses = graph.losses or [graph.value(tensor).node for _, tensor in leaves(result)]
    return graph

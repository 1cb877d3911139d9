"""The graph of one step's tensor operations. Unlike autograd's, it has the frozen ones too."""

import re
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.nn.parameter import is_lazy
from torch.overrides import TorchFunctionMode

from regsearch.tracing.nested import Path, leaves

# Operations that apply a matrix of weights.
_PRODUCT = re.compile(
    r".*(linear|matmul|conv\w*[123]d|embedding|einsum|tensordot|lstm|gru|rnn_|attention_forward).*"
    r"|b?(add)?b?mm|opaque layer"
)
# These take only a shape, a type or a device from their first tensor, or from their later ones.
_IGNORES_ALL = re.compile(r"new_\w+|\w+_like")
_IGNORES_LATER = re.compile(r"\w+_as|to")
_VIEW = re.compile(
    r"getitem|select|narrow|view|reshape|flatten|\w*squeeze|transpose|permute|split|chunk"
)
_DROPOUT = re.compile(r"(feature_)?(alpha_)?dropout([123]d)?")


@dataclass(frozen=True)
class Value:
    """A tensor, as an operation or a layer was given it."""

    node: "Node"
    shape: tuple[int, ...]
    is_float: bool
    # Whether a gradient flows back through it to a parameter that is being trained.
    learned: bool


@dataclass(eq=False)
class Call:
    """One call of a layer."""

    name: str
    # By their paths in `(args, kwargs)`.
    arguments: dict[Path, Value]
    # Of the float arguments that no weights have touched yet.
    spreads: dict[Path, float]
    outputs: list[Value] = field(default_factory=list)


@dataclass(eq=False)
class Node:
    op: str
    sources: list[Value] = field(default_factory=list)
    # The layers that it ran in, outermost first.
    calls: tuple[Call, ...] = ()
    # The batch's tensors that it comes from.
    paths: frozenset[Path] = frozenset()
    # The parameters that it comes from, if it comes from no data.
    parameters: frozenset[str] = frozenset()
    # Whether it comes from a parameter that is being trained; and whether it passes gradients on.
    trainable: bool = False
    learned: bool = False
    is_float: bool = True
    # Whether it applies weights to data; and whether it, or a node before it, does.
    weighted: bool = False
    hidden: bool = False

    @property
    def data(self) -> Value:
        """What a weighted node applies its weights to."""
        return next(value for value in self.sources if not value.node.parameters)


def spread_of(x: Tensor) -> float:
    """The standard deviation over rows of a typical entry."""
    if x.layout != torch.strided or not x.numel():
        return 0.0
    rows = x.detach().float()
    return float(rows.std(0).nanmedian()) if rows.dim() and len(rows) > 1 else 1.0


def _share_memory(first: Tensor, second: Tensor) -> bool:
    # Sparse tensors, and those inside `torch.func`'s transforms, have no storage to compare.
    with suppress(RuntimeError):
        return first.untyped_storage().data_ptr() == second.untyped_storage().data_ptr()
    return False


class Graph(TorchFunctionMode):
    """Inside `recording`, each operation adds a node."""

    def __init__(self, module: nn.Module, batch: Any, trained: Collection[int]) -> None:
        """`trained` holds the ids of the parameters that an optimizer moves."""
        super().__init__()
        self.names = {layer: name for name, layer in module.named_modules()}
        # Each node comes after its sources.
        self.nodes: list[Node] = []
        self.calls: list[Call] = []
        self.losses: list[Node] = []
        # The layer and the rate of each dropout function that acted on hidden units.
        self.dropouts: list[tuple[str, float]] = []
        self.batch: dict[Path, Tensor] = dict(leaves(batch))
        self.has_text = any(leaves(batch, str))
        self.inputs = {path: Node("batch", paths=frozenset([path])) for path in self.batch}
        self._made: dict[int, tuple[weakref.ref[Tensor], Node]] = {}
        # By the id of each view, the tensor that it shows part of.
        self._viewed: dict[int, tuple[Tensor, Tensor]] = {}
        self._by_gradient: dict[Any, Value] = {}
        # The batch's tensors that were read as Python's or NumPy's numbers.
        self.escaped: set[Path] = set()
        self._open: list[Call] = []
        self._paused = False
        for path, node in self.inputs.items():
            self._add(node, [self.batch[path]])
        for name, parameter in module.named_parameters():
            node = Node("parameter", parameters=frozenset([name]))
            node.trainable = id(parameter) in trained
            self._add(node, [parameter])

    @contextmanager
    def recording(self) -> Iterator[None]:
        with ExitStack() as undo:
            # Global hooks also reach scripted layers, and leave the module as it is.
            undo.enter_context(register_module_forward_pre_hook(self._enter))
            undo.enter_context(register_module_forward_hook(self._leave, with_kwargs=True))
            undo.enter_context(torch.compiler.set_stance("force_eager"))
            undo.enter_context(self)
            yield

    def _find(self, tensor: Tensor) -> Node | None:
        reference, node = self._made.get(id(tensor), (None, None))
        return node if reference and reference() is tensor else None

    def value(self, tensor: Tensor) -> Value:
        node = self._find(tensor)
        if (
            tensor.grad_fn
            and tensor.grad_fn not in self._by_gradient
            and not (node and node.trainable)
        ):
            self._operation("opaque", self._behind(tensor.grad_fn), [tensor])
        return self._as_value(self._find(tensor) or self._add(Node("constant"), [tensor]), tensor)

    def _behind(self, function: Any) -> list[Value]:
        """What autograd says that a tensor came from, where no operation was seen to make it."""
        found, waiting, passed = [], [function], set()
        while waiting:
            for earlier, _ in waiting.pop().next_functions:
                if earlier in self._by_gradient:
                    found.append(self._by_gradient[earlier])
                elif hasattr(earlier, "variable"):
                    found.append(self.value(earlier.variable))
                elif earlier is not None and earlier not in passed:
                    passed.add(earlier)
                    waiting.append(earlier)
        return found

    @staticmethod
    def _as_value(node: Node, tensor: Tensor) -> Value:
        shape = () if tensor.is_nested or is_lazy(tensor) else tuple(tensor.shape)
        learned = node.trainable and tensor.requires_grad
        return Value(node, shape, tensor.is_floating_point() or tensor.is_complex(), learned)

    def _add(self, node: Node, outputs: list[Tensor]) -> Node:
        node.is_float = any(tensor.is_floating_point() or tensor.is_complex() for tensor in outputs)
        node.learned = node.trainable and any(tensor.requires_grad for tensor in outputs)
        self.nodes.append(node)
        for tensor in outputs:
            self._made[id(tensor)] = weakref.ref(tensor), node
            if tensor.grad_fn:
                self._by_gradient[tensor.grad_fn] = self._as_value(node, tensor)
        return node

    def _operation(self, op: str, sources: list[Value], outputs: list[Tensor]) -> None:
        before = [value.node for value in sources]
        node = Node(op, sources, tuple(self._open))
        node.paths = frozenset().union(*(source.paths for source in before))
        node.trainable = any(source.trainable for source in before)
        node.weighted = bool(
            _PRODUCT.fullmatch(op)
            and any(value.node.parameters and len(value.shape) > 1 for value in sources)
            and not all(source.parameters for source in before)
            # Looking up positions gives a table of parameters, whatever the batch holds.
            and (node.paths or not self.batch or node.data.is_float)
        )
        node.hidden = node.weighted or any(source.hidden for source in before)
        if not (node.hidden or node.paths):
            node.parameters = frozenset().union(*(source.parameters for source in before))
        self._add(node, outputs)

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if self._paused:
            return func(*args, **kwargs)
        name = getattr(func, "__name__", "")
        op, inputs = name.strip("_"), [tensor for _, tensor in leaves((args, kwargs))]
        # Before the call, which may overwrite them.
        sources = [] if op == "get" else list(map(self.value, inputs))
        result = func(*args, **kwargs)
        if op == "backward":
            self.losses.append(sources[0].node)
        elif op in ("tolist", "numpy", "array") and not sources[0].node.hidden:
            self.escaped |= sources[0].node.paths
        elif _DROPOUT.fullmatch(op) and sources[0].node.hidden:
            if kwargs.get("training", kwargs.get("train", args[2:] != (False,))):
                self._dropped(kwargs["p"] if "p" in kwargs else args[1])
        elif "dropout_p" in kwargs:
            self._dropped(kwargs["dropout_p"])
        outputs = inputs[:1] if op == "setitem" else [tensor for _, tensor in leaves(result)]
        same = bool(outputs and inputs) and outputs[0] is inputs[0]
        # Much code converts tensors to what they already are.
        if not outputs or (same and not name.endswith("_") and not kwargs.get("inplace")):
            return result
        sources = sources or list(map(self.value, inputs))
        sources = sources[:1] if _IGNORES_LATER.fullmatch(op) else sources
        self._operation(op, [] if _IGNORES_ALL.fullmatch(op) else sources, outputs)
        if same:
            self._write_through(outputs[0])
        elif _VIEW.fullmatch(op) and _share_memory(inputs[0], outputs[0]):
            self._viewed |= {id(view): (view, inputs[0]) for view in outputs}
        return result

    def _write_through(self, view: Tensor) -> None:
        while id(view) in self._viewed:
            whole = self._viewed[id(view)][1]
            nodes = [(self._find(tensor), tensor) for tensor in (whole, view)]
            self._operation("setitem", [self._as_value(n, t) for n, t in nodes if n], [whole])
            view = whole

    def note_loss(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        with self._pause():
            self.losses.append(self.value(loss).node)

    def _dropped(self, rate: float) -> None:
        if rate:
            self.dropouts.append((self._open[-1].name if self._open else "", rate))

    @contextmanager
    def _pause(self) -> Iterator[None]:
        self._paused = True
        try:
            yield
        finally:
            self._paused = False

    def _enter(self, layer: nn.Module, args: tuple[Any, ...]) -> None:
        if layer in self.names:
            self._open.append(call := Call(self.names[layer], {}, {}))
            self.calls.append(call)
            with self._pause():
                self._note_arguments(call, (args, {}))

    def _note_arguments(self, call: Call, arguments: Any) -> None:
        for path, tensor in leaves(arguments):
            call.arguments[path] = value = self.value(tensor)
            if value.is_float and not (value.node.hidden or value.node.parameters):
                call.spreads[path] = spread_of(tensor)

    def _leave(self, layer: nn.Module, args: Any, kwargs: Any, output: Any) -> None:
        if layer not in self.names:
            return
        call = self._open[-1]
        with self._pause():
            self._note_arguments(call, ((), kwargs))
            outputs = [tensor for _, tensor in leaves(output)]
            # TorchScript and foreign kernels show no operations.
            if unseen := [tensor for tensor in outputs if self._find(tensor) is None]:
                inputs = [tensor for _, tensor in leaves((args, kwargs))]
                sources = list(map(self.value, (*inputs, *layer.parameters())))
                self._operation("opaque layer", sources, unseen)
            call.outputs = [self.value(tensor) for tensor in outputs]
        self._open.pop()

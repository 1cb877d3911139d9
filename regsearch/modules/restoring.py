"""From a study's checkpoint back to the module that was saved."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from pytorch_lightning.utilities.seed import isolate_rng

from regsearch.errors import InputError
from regsearch.modules.assembly import Assembly, assemble
from regsearch.modules.convnet import ConvNet
from regsearch.modules.fit import restructure
from regsearch.modules.layers import Layers
from regsearch.modules.mlp import MLP
from regsearch.modules.norms import added_in
from regsearch.modules.patching import overrides
from regsearch.modules.seeds import seed_all
from regsearch.modules.shape import Shape, shape_of
from regsearch.modules.state import State, weights_of
from regsearch.regularizers.input_scaling import InputScaler
from regsearch.spec.study import StudySpec
from regsearch.tracing.flow import Flow


def data_record(shape: Shape | None, scaler: InputScaler | None) -> dict[str, Any]:
    """What a checkpoint keeps of the data, so that `restore` needs no data files."""
    return {
        "shape": asdict(shape) if shape else None,
        "scaler": weights_of(scaler) if scaler else None,
    }


def state_in(checkpoint: Mapping[str, Any]) -> State:
    rest = {name: checkpoint["regsearch"].get(name, {}) for name in State().rest}
    return State(checkpoint["state_dict"], **rest)


def load_saved(assembly: Assembly, checkpoint: Mapping[str, Any]) -> None:
    """Make the knobs' lasting changes where the fit made them, and load the state."""
    module, record, weights = assembly.module, checkpoint["regsearch"], checkpoint["state_dict"]
    settings = assembly.settings
    layers = Layers(module, settings.get("include"), settings.get("exclude"))
    layers.flow = Flow(spared=tuple(record.get("spared", ())), hidden=added_in(layers, weights))
    layers.refresh()
    restructure(layers, settings)
    # Eval mode first: the state was saved in it, and some layers merge weights on entering it.
    module.eval()
    state_in(checkpoint).load_into(module)


def restore(spec: StudySpec, checkpoint: Mapping[str, Any]) -> Any:
    """The module that was saved, as its own class, with its knobs applied and in eval mode."""
    with isolate_rng(include_cuda=False):
        if built_in := {"mlp": MLP, "convnet": ConvNet}.get(spec.built_in or ""):
            module = built_in(**checkpoint["hyper_parameters"])
            state_in(checkpoint).load_into(module)
            return module.eval()
        try:
            return _rebuild(spec, checkpoint, set_up=False)
        except (RuntimeError, AttributeError, InputError):
            # `setup` comes second, since it more often needs a Trainer than it builds layers.
            return _rebuild(spec, checkpoint, set_up=True)


def _rebuild(spec: StudySpec, checkpoint: Mapping[str, Any], *, set_up: bool) -> Any:
    # The fit's own seed brings back what is random and isn't saved, such as a fixed projection.
    seed_all(checkpoint["regsearch"].get("seed", spec.seed))
    assembly = assemble(spec, checkpoint["regsearch"]["params"], shape_of(checkpoint))
    module = assembly.module
    try:
        if set_up:
            module.setup("fit")
        if overrides(module, "configure_model"):
            module.configure_model()
        load_saved(assembly, checkpoint)
    except (RuntimeError, AttributeError) as error:
        raise InputError(
            f"The saved weights don't fit {type(module).__name__} as it is built now, outside a "
            f"Trainer. Has its code changed since the study ran? {error}"
        ) from error
    return module

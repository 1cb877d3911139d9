"""Saved weights on the test data, by the module's own validation loop."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from regsearch.modules.assembly import load_weights
from regsearch.spec.build import with_params
from regsearch.training.lightning.ranks import mean_over_ranks
from regsearch.training.lightning.tally import logged_so_far, require, without_forks
from regsearch.training.lightning.workbench import Workbench


class _Loader:
    """Waits for the module's `setup`, and for the knobs that change its layers."""

    def __init__(self, weights: Mapping[str, Tensor] | None) -> None:
        self.weights = weights

    def on_validation_start(self, trainer: Any, module: Any) -> None:
        if self.weights is not None:
            load_weights(module, self.weights)


def totals_on_test(
    bench: Workbench,
    params: Mapping[str, Any],
    weights: Mapping[str, Tensor] | None,
    *,
    batches: int | None = None,
) -> dict[str, float]:
    """What validation logs there, the objective among it."""
    spec = with_params(bench.job.spec, params)
    with bench.rig(
        params,
        _Loader,
        [weights],
        weights_seed=spec.seed,
        order_seed=spec.seed,
        test=True,
        limit_val_batches=batches or spec.train.trainer.get("limit_test_batches"),
        overfit_batches=0,
        # Lightning's sampler would repeat rows to even out the ranks.
        use_distributed_sampler=False,
    ) as (rig, _):
        rig.trainer.validate(rig.module, datamodule=rig.datamodule, verbose=False)
        logged = logged_so_far(rig.trainer)
    totals = mean_over_ranks(without_forks(logged, spec.objective.metric), bench.slot)
    require(spec.objective.metric, totals)
    return totals

import random

import pytest

from regsearch.data.load import load_data
from regsearch.search.stacking import Stacking, shape_of
from regsearch.spec.load import load_study
from regsearch.training.messages import Ready


def stacking(devices=None):
    spec = load_study({"data": {"builtin": "iris"}, "train": {"batch_size": 32}})
    return Stacking(spec, load_data(spec.data, seed=0, cross_validate=True).dataset, devices or {})


@pytest.mark.parametrize("seed", range(20))
def test_every_fit_is_in_one_stack_of_its_own_shape(seed):
    chance, plan = random.Random(seed), stacking()
    fits = [
        {"norm": chance.choice([None, "batch"]), "l1": chance.choice([None, 0.1]), "model.lr": i}
        for i in range(chance.randint(1, 90))
    ]
    stacks = plan.group(fits, chance.randint(1, 5), last=seed % 2)
    assert sorted(place for stack in stacks for place in stack) == list(range(len(fits)))
    assert all(len({shape_of(fits[place]) for place in stack}) == 1 for stack in stacks)
    assert max(map(len, stacks)) <= plan.capacity({})


def test_the_last_round_leaves_no_worker_idle():
    fits = [{"norm": norm} for norm in ("none", "batch", "layer") for _ in range(8)]
    assert list(map(len, stacking().group(fits, 2, last=False))) == [8, 8, 8]
    assert list(map(len, stacking().group(fits, 2, last=True))) == [8, 8, 4, 4]


def test_stacks_are_sized_to_the_smallest_gpu():
    small, large = Ready("card", 2**31), Ready("card", 2**32)
    wide = {"model.width": 512}
    alone = stacking({"a": large}).capacity(wide)
    assert stacking({"a": large, "b": small}).capacity(wide) == pytest.approx(alone / 2, abs=1)

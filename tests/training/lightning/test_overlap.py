"""A user's loaders: no score rests on rows that were trained on, and changed rows are noticed."""

import pytest
import torch
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset, SubsetRandomSampler

from regsearch.errors import InputError
from regsearch.modules.restoring import restore
from regsearch.training.lightning.audit import Audit
from regsearch.training.lightning.scratch import agrees_with_other_workers
from regsearch.training.messages import Score
from tests.training.lightning.test_round_trip import Plain

X = torch.randn(120, 5, generator=torch.Generator().manual_seed(0))
Y = (X[:, 0] > 0).long()


class Rows(Dataset):
    def __init__(self, rows, noise=0.0, numbered=False):
        self.rows, self.noise, self.numbered = list(rows), noise, numbered

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        row = self.rows[index]
        return X[row] + self.noise * torch.randn(5), Y[row], *[index] * self.numbered


class Stream(IterableDataset):
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        return ((X[row], Y[row]) for row in self.rows)


AUGMENTED = Rows(range(120), noise=1e-6)
LOADERS = {
    "copies": lambda rows: DataLoader(Rows(rows), 8, shuffle=True),
    "stream": lambda rows: DataLoader(Stream(rows), 8),
    "subsets": lambda rows: DataLoader(Subset(AUGMENTED, rows), 8),
    "samplers": lambda rows: DataLoader(AUGMENTED, 8, sampler=SubsetRandomSampler(rows)),
}


def study_of(desk, make, *parts, **study):
    return desk(Plain, data={"class_path": lambda: [make(part) for part in parts]}, **study)


@pytest.mark.parametrize("form", LOADERS)
def test_rows_that_were_seen_are_left_out_of_the_scores_and_counted(desk, form):
    study = study_of(desk, LOADERS[form], range(64), range(56, 88), [*range(8), *range(80, 120)])
    assert study.runner.describe().data_notes == (
        "8 of the 32 validation rows are training rows too, and are left out of the scores.",
        "16 of the 48 test rows are training or validation rows too, and are left out of the "
        "scores.",
    )
    owner = study.train()
    scored = study.runner.score(Score(0, {}, owner.finished.checkpoints, (1.0,)))
    module = restore(study.spec, owner.checkpoint)
    for found, rows in (
        (min(owner.curve()), slice(64, 88)),
        (scored.totals["val_loss"], slice(88, 120)),
    ):
        assert found == pytest.approx(F.cross_entropy(module(X[rows]), Y[rows]).item(), rel=1e-4)


def test_with_too_few_new_rows_there_is_no_test_set_or_no_study(desk):
    description = study_of(
        desk, LOADERS["copies"], range(64), *[range(64, 96)] * 2
    ).runner.describe()
    assert not description.has_test and "Too few test rows" in description.data_notes[-1]
    with pytest.raises(InputError, match="30 of the 32 validation rows are training rows"):
        study_of(desk, LOADERS["copies"], range(64), range(34, 66)).runner.describe()


def audit(train, validation):
    return Audit(DataLoader(train, 8, shuffle=True), DataLoader(validation, 8), seed=0, scored=0)


def test_an_index_in_the_row_hides_nothing():
    found = audit(Rows(range(64), numbered=True), Rows(range(56, 88), numbered=True))
    assert found.validation[0].left_out == 8


@pytest.mark.parametrize("rows", [[((x > 0)[:3], y) for x, y in zip(X, Y, strict=True)], range(64)])
def test_rows_that_must_repeat_are_kept_and_said_to_be(rows):
    found = audit(rows, rows[:32])
    assert not found.validation and "scored all the same" in found.notes[0]


@pytest.mark.parametrize("named", [("train", "validation"), ("validation",)])
def test_an_id_or_a_field_on_one_side_hides_nothing(named):
    def rows(side, places):
        return [(X[row], Y[row], *[f"{side} {row}"] * (side in named)) for row in places]

    assert (
        audit(rows("train", range(64)), rows("validation", range(56, 88))).validation[0].left_out
        == 8
    )


def test_one_hot_categories_repeat_by_chance():
    levels = torch.randint(5, (2700, 4), generator=torch.Generator().manual_seed(0))
    rows = list(zip(F.one_hot(levels).flatten(1).float(), levels[:, 0] % 2, strict=True))
    assert not audit(rows[:2400], rows[2400:]).validation


def test_one_dataset_that_makes_up_its_rows_may_serve_both_loaders():
    class Simulated(Rows):
        def __getitem__(self, index):
            return (x := torch.randn(5)), x.sum()

    assert not audit(simulated := Simulated(range(64)), simulated).notes


def test_hashes_follow_the_rows_and_not_their_order_or_augmentation():
    def hashes(rows, noise=0.0):
        return audit(Rows(rows, noise), Rows(range(100, 120))).hashes

    assert hashes(range(64)) == hashes(reversed(range(64)))
    assert hashes(range(64), 1) == hashes(range(64), 2)
    for noise in (0, 1):
        before, after = hashes(range(64), noise), hashes(range(65), noise)
        assert before["train"] != after["train"] and before["validation"] == after["validation"]


def test_workers_must_agree_on_the_validation_rows(tmp_path, monkeypatch):
    monkeypatch.setenv("REGSEARCH_SCRATCH", str(tmp_path))
    assert [agrees_with_other_workers("job", value) for value in "aab"] == [True, True, False]


@pytest.mark.parametrize("place", [0, 1])
def test_the_test_rows_stand_in_for_the_validation_loader_of_the_objective(desk, place):
    class Several(Plain):
        def validation_step(self, batch, batch_idx, dataloader_idx=0):
            super().validation_step(batch, batch_idx)

    make, metric = LOADERS["copies"], f"val_loss/dataloader_idx_{place}"
    # The other follows the score on the training rows.
    validation = [make(range(64, 88)), make(range(64))][:: -1 if place else 1]
    data = {"class_path": lambda: (make(range(64)), validation, make(range(88, 120)))}
    study = desk(Several, data=data, objective=metric)
    assert study.runner.describe().has_test
    owner = study.train()
    scored = study.runner.score(Score(0, {}, owner.finished.checkpoints, (1.0,)))
    expected = F.cross_entropy(restore(study.spec, owner.checkpoint)(X[88:]), Y[88:]).item()
    assert scored.totals == {metric: pytest.approx(expected, rel=1e-4)}

import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset, WeightedRandomSampler, random_split

from regsearch.training.lightning.tensor_loader import quickened

ROWS = TensorDataset(torch.arange(60.0).view(20, 3), torch.arange(20))


@pytest.mark.parametrize(
    "dataset", [ROWS, random_split(random_split(ROWS, [15, 5])[0], [11, 4])[0]]
)
@pytest.mark.parametrize(
    "options",
    [{}, {"shuffle": True, "drop_last": True}, {"sampler": WeightedRandomSampler([1] * 9, 7)}],
)
def test_it_gives_the_batches_of_the_stock_loader(dataset, options):
    stock = DataLoader(dataset, 4, **options)
    epochs = []
    for loader in (stock, quickened(stock)):
        torch.manual_seed(0)
        epochs.append([list(loader), list(loader), torch.rand(1)])
    assert type(loader) is not type(stock) is DataLoader and len(loader) == len(stock)
    torch.testing.assert_close(*epochs, atol=0, rtol=0)


def test_a_customized_loader_is_left_alone():
    class Augmented(TensorDataset):
        pass

    for loader in (
        DataLoader(ROWS, 4, collate_fn=list),
        DataLoader(ROWS, None),
        DataLoader(ROWS, 4, num_workers=1),
        DataLoader(Augmented(*ROWS.tensors), 4),
        [DataLoader(ROWS, 4)],
    ):
        assert quickened(loader) is loader

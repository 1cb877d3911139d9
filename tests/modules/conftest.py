import warnings

import pytest
import torch


@pytest.fixture(autouse=True)
def seeded_and_quiet():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    for chatter in ("does not have many workers", "LeafSpec", "have no `val_dataloader`"):
        warnings.filterwarnings("ignore", f".*{chatter}")

from torch import nn

import regsearch


class Narrow(regsearch.RegularizedModule):
    """Passes no knobs on."""

    def __init__(self, in_features, out_features, hidden=12):
        super().__init__()
        self.network = nn.Sequential(
            nn.Linear(in_features, hidden), nn.ReLU(), nn.Linear(hidden, out_features)
        )

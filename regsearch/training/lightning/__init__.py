"""Fits that need a Lightning Trainer: users' modules, `ConvNet`, and `MLP` beyond a stack."""

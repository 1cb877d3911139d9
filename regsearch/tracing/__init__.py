"""What a module does with a batch, found by watching one training step."""

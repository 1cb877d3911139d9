"""Many small networks trained as one, with plain PyTorch."""

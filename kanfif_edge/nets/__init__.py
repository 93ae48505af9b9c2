"""PyTorch networks, and readers of their checkpoints."""

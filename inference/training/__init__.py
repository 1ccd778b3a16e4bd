"""The training loop, its input, and k-fold cross-validation."""

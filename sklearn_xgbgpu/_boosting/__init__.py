"""The one training loop, and the two strategies that it drives."""

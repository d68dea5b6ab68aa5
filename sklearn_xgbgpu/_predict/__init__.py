"""Predictions and explanations, at once or lazily, here or on a cluster."""

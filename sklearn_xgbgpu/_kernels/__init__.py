"""The loops over rows x classes, with the same signatures for the CPU and for CUDA."""

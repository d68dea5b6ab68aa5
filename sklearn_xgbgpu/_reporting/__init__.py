"""What the user sees of a fit."""

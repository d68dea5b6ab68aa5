"""The driver's side of a fit. steps.py reads from top to bottom, and calls the rest."""

"""Displays in the style of scikit-learn's, and the report that gathers them."""

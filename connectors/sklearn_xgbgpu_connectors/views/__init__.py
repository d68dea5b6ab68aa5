"""Lazy rows that scikit-learn's splitters can index, and what a sweep keeps of them."""

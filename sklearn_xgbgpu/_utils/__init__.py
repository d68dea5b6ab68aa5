"""Threads, progress, text for terminals, and XGBoost's version."""

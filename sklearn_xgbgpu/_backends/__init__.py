"""Where a function runs. Nothing here knows about boosting."""

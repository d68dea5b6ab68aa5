"""Where rows come from. Internal to sklearn_xgbgpu: import `open_source` from there."""

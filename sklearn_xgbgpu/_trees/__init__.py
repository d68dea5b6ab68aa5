"""A tree's arrays, and XGBoost's model document that holds them."""

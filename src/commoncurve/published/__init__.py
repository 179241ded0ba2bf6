"""The estimators of the two sources, and their lasso."""

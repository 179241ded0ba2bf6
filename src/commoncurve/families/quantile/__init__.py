"""A quantile of the outcome."""

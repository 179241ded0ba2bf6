"""Predictions for new rows: of means, and of survival."""

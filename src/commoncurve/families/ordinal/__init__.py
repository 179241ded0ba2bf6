"""Ordered outcomes, by the model of proportional odds."""

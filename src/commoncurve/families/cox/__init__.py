"""Time to an event: the partial likelihood, the baseline hazards and survival."""

"""The choice of every smoothing and variance parameter, by one restricted likelihood."""

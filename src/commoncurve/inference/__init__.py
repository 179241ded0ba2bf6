"""Intervals, bands and tests, from summaries."""

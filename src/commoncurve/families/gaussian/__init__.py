"""Measurements, by least squares."""

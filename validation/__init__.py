"""Seeded simulations that measure both sides of calibration. See `python -m validation --help`."""

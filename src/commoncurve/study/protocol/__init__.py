"""Signed files, masks and records. Nothing here knows what the numbers mean."""

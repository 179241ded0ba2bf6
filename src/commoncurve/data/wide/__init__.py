"""Sparse columns: matching their rows to the data's, and keeping them by site."""

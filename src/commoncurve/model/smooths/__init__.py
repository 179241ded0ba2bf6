"""Bases and their penalties."""

"""Saved fits, and files written whole or not at all."""

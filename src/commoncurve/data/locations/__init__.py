"""Paths, globs, folders and URLs, and the files that they name."""

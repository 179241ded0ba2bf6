"""Frames and files to typed chunks, with every row accounted for."""

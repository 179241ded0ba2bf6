"""The requests and replies of the projected, plug-in and naive estimators."""

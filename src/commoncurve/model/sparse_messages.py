"""The requests and replies that choose sparse columns."""

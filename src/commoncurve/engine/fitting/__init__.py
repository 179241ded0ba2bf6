"""The coordinator's side of the pooled fit. It never sees a row."""

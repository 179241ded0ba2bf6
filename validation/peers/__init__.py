"""Models built by rule from real tables, fitted here and in R. See `docs/against-r.md`."""

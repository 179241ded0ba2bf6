"""Linear algebra on stacked arrays, and compiled sums over rows."""

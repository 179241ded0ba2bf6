"""Model formulas: parsed, and never evaluated as Python."""

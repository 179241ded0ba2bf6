"""From a column as it is stored to numbers or labels."""

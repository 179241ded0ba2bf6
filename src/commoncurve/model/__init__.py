"""The model as formula, options, agreed design and messages."""

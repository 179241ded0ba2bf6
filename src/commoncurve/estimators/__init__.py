"""The coordinator's side of each method. Nothing here sees a row."""

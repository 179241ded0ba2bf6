"""The simulation studies of the two sources. Run `python -m reproduction --help`."""

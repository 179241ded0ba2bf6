"""A reader for each kind of file and of table in memory."""

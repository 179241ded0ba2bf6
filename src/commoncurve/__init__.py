"""One smooth curve common to many sites."""

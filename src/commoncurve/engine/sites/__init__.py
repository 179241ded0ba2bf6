"""Answers to requests, from the rows of a site."""

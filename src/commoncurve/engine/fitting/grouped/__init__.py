"""Fits with grouping factors beside the site: nested, crossed, or fixed and of many levels."""

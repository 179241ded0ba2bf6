"""Which estimator a method names, and which function answers each request."""

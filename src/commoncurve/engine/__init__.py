"""The two sides of a fit, and the messages between them."""

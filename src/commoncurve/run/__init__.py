"""What carries requests to the rows, and what answers them."""

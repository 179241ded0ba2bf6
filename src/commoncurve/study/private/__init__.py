"""Studies in which every sum is of bounded vectors, and has Gaussian noise."""

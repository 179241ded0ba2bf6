"""Speed against peers, with equal threads. Run `python -m benchmarks` from the checkout."""

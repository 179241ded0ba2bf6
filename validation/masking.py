"""The CPU time that a site spends masking its largest reply, by the number of sites."""

import time

import numpy as np

from commoncurve.study.protocol import masks

# The last reply for events holds two triangles of the common columns. A default curve has at most
# 151, and here ten shared columns join it.
COLUMNS = 161


def main() -> None:
    values = np.random.default_rng(0).normal(size=COLUMNS * (COLUMNS + 1) + 1000)
    for sites in (8, 200, 1000):
        private = {str(site): masks.new_private_key() for site in range(sites)}
        keys, seconds = {site: masks.public_key(key) for site, key in private.items()}, []
        for run in range(5):
            start = time.process_time()
            _, text = masks.mask({"sums": values}, "3", private["3"], keys, str(run))
            seconds.append(time.process_time() - start)
        print(f"{sites} sites: {np.median(seconds):.2f} s, {len(text) / 1e6:.1f} MB")


if __name__ == "__main__":
    main()

"""A tuned Gaussian-kernel fit with its band, against one untuned fit of `KernelRidge`."""

import commoncurve as cc
from benchmarks.common import best_of


def run() -> list[tuple[str, str]]:
    from sklearn.kernel_ridge import KernelRidge

    data = cc.simulate("bumps", n=10_000, sites=1).data
    ours = best_of(lambda: cc.fit("y ~ s(w, basis='gaussian')", data, threads=1).curve())
    ridge = KernelRidge(kernel="rbf", gamma=100)
    peer = best_of(lambda: ridge.fit(data[["w"]], data["y"]), repeats=1)
    return [
        ("commoncurve, N = 10,000, one thread", f"{ours:.3f} s"),
        ("KernelRidge", f"{peer:.1f} s"),
        ("speed-up", f"{peer / ours:.0f}x"),
    ]

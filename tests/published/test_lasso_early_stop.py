import numpy as np
import pytest
from scipy.interpolate import BSpline

from commoncurve.datasets.simulation import simulate
from commoncurve.published.lasso import cross_validated_lasso


@pytest.mark.parametrize(("n", "p", "seeds"), [(100, 1000, 4), (300, 600, 1), (400, 150, 2)])
@pytest.mark.parametrize("noise", [3, 15], ids=["strong", "weak"])
@pytest.mark.parametrize(
    ("design", "beta"), [("paper", "strong"), ("paper", "spread"), ("chain", "strong")]
)
def test_the_early_stop_is_within_half_a_percent_of_the_full_path(design, beta, noise, n, p, seeds):
    tried = []
    for seed in range(seeds):
        data = simulate(design, n=n, p=p, sites=1, beta=beta, noise=noise, seed=seed).data
        columns = data.filter(regex=r"^x\d").to_numpy(float).T
        knots = np.pad(np.linspace(0, 1, 5), 3, mode="edge")
        basis = BSpline.design_matrix(data["w"].to_numpy(copy=True), knots, 3).toarray()
        inputs = columns, np.vstack([data["y"], basis.T]), np.arange(n) % 5
        profile = np.linalg.qr(basis).Q
        early = cross_validated_lasso(*inputs, profile=profile)
        full = cross_validated_lasso(*inputs, profile=profile, early_stop=False)
        at_choice = full.validation_errors[full.path == early.penalties[:, None]]
        assert np.all(at_choice <= 1.005 * full.validation_errors.min(axis=1))
        tried.append(np.isfinite(early.validation_errors).mean())
    assert np.mean(tried) < 0.9

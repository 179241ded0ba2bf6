"""Short runs of studies/tests.py. A limit is the target, moved by about two Monte Carlo errors."""

import pytest

from validation.tests import SITES, Design, boosted_intervals, found_one_site, rejections


@pytest.mark.parametrize(
    ("design", "runs"),
    [
        (Design(5, 100, "by site"), 100),
        (Design(40, 50, "along w"), 100),
        (Design(20, 60, clusters=6), 60),
        (Design(5, 200, family="binomial"), 40),
    ],
)
def test_true_nulls_are_seldom_rejected(design, runs):
    rates = rejections(design, runs)
    assert rates.pop("declined") == 0
    assert rates.max() <= 0.05 + 2 * (0.05 * 0.95 / runs) ** 0.5


def test_a_rare_and_noisy_level_is_seldom_rejected():
    rates = rejections(Design(100, 30, rare=6), 100, SITES)
    assert rates.pop("declined") == 0
    assert rates.max() <= 0.09


def test_one_slope_five_errors_off_is_found():
    assert min(found_one_site(60)) >= 0.75


def test_boosted_intervals_are_about_as_short_as_with_the_curve_known():
    found = boosted_intervals(50, 100, 20)
    assert found["boosted width"] == pytest.approx(1, abs=0.05)
    assert found["unboosted width"] > 1.3
    assert 0.93 <= found["boosted coverage"] <= 0.97
    assert found["unboosted coverage"] >= 0.93

"""Coverage by seeded simulation. A target holds if it is met within two Monte Carlo errors."""

import pytest

from validation.coverage import study


def assert_between(found, measure, low, high=100):
    mean, error = found[measure]
    assert low - 2 * error <= mean <= high + 2 * error, f"{measure}: {mean:.1f} ± {error:.1f}"


def test_intervals_cover_in_each_third_when_the_noise_triples():
    found = study("noise triples along w", 100)
    for third in ("Low third", "Middle third", "High third"):
        assert_between(found, third, 93)
    assert_between(found, "Band", 94)
    assert_between(found, "Slopes", 94, 97)


@pytest.mark.parametrize(
    "design",
    [
        "noise differs by site",
        "faint curve",
        "long tail in w",
        "sampling weights",
        "two correlated curves",
        "logistic",
        "overdispersed counts",
        "clusters: 50 across sites",
        "clusters: 60, w constant in each",
        "bumps, N = 1,024",
        "bumps, N = 1,024, average of 7",
        "bumps, N = 1,024, gaussian",
    ],
)
def test_intervals_and_bands_cover(design):
    found = study(design, 30)
    assert_between(found, "Intervals", 93, 99)
    assert_between(found, "Band", 92)


def test_many_small_sites_do_not_inflate_a_logistic_curve():
    found = study("logistic, 200 sites of 40", 30)
    assert_between(found, "Scale", 98, 102)
    assert_between(found, "Intervals", 92)

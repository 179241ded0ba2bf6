"""Masks hide each site's numbers, and cancel in their total."""

from base64 import b64decode
from fractions import Fraction

import numpy as np
import pytest
from scipy.stats import chisquare

from commoncurve.errors import CommonCurveError
from commoncurve.study.protocol import masks

PRIVATE = {site: masks.new_private_key() for site in "abcde"}
KEYS = {site: masks.public_key(key) for site, key in PRIVATE.items()}


def masked(values, contexts="xxxxx"):
    sent = zip(PRIVATE.items(), values, contexts, strict=True)
    return [masks.mask({"a": own}, site, key, KEYS, context) for (site, key), own, context in sent]


def test_the_total_is_the_exact_sum_rounded_once():
    values = np.random.default_rng(0).normal(size=(5, 50)) * np.logspace(-20, 33, 50)
    exact = [float(sum(map(Fraction, column))) for column in values.T.tolist()]
    assert masks.total(masked(values))["a"].tolist() == exact


def test_one_sites_bytes_and_any_partial_total_look_random():
    sent = masked(np.zeros((5, 2000)))
    counts = np.bincount(np.frombuffer(b64decode(sent[0][1]), np.uint8), minlength=256)
    assert chisquare(counts).pvalue > 1e-9
    assert masks.total(sent[:1]) is None and masks.total(sent[1:]) is None


def test_masks_from_another_context_do_not_cancel():
    assert masks.total(masked(np.ones((5, 3)), "xxxxy")) is None


def test_a_key_of_low_order_is_refused():
    with pytest.raises(CommonCurveError, match="key of 'b' is not a valid"):
        masks.mask({"a": np.ones(1)}, "a", PRIVATE["a"], KEYS | {"b": "00" * 32}, "")


def test_whole_numbers_keep_every_digit():
    values = np.array([[2**62 + 1], [-(2**62)], [0], [0], [0]])
    assert masks.total(masked(values))["a"] == 1

import json

import numpy as np
import pandas as pd
import pytest

import commoncurve as cc
from commoncurve.storage import VERSION
from fixtures.saved import FOLDER, answers


@pytest.mark.parametrize("version", range(1, VERSION + 1))
@pytest.mark.parametrize("name", ["sparse", "events"])
def test_a_fit_of_every_format_version_says_what_it_said(version, name):
    said = json.loads((FOLDER / f"{version}-{name}.said.json").read_text())
    fit = cc.load(FOLDER / f"{version}-{name}.fit.json")
    for found, expected in zip(
        answers(fit, pd.DataFrame(said["rows"])), said["answers"], strict=True
    ):
        np.testing.assert_allclose(found, expected, rtol=1e-6)

"""The manual's call from R runs, and agrees with `coxph` in the same R process."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

PAGE = Path(__file__).resolve().parents[1] / "docs" / "from-r.md"
EXAMPLE = re.compile(r'^```r title="reticulate"\n(.*?)^```', re.DOTALL | re.MULTILINE)
ABSENT = 77
BEFORE = f"""
for (name in c("reticulate", "survival")) {{
  if (!requireNamespace(name, quietly = TRUE)) quit(status = {ABSENT})
}}
"""
AFTER = """
peer <- coxph(Surv(tstart, tstop, status) ~ treat + age + strata(center), cgd, cluster = id)
ratios$peer <- exp(coef(peer))
ratios$peer_se <- sqrt(diag(vcov(peer)))
risks$peer <- sapply(levels(cgd$treat), function(arm) {
  rows <- transform(cgd[cgd$enum == 1, ], treat = factor(arm, levels(treat)))
  1 - mean(summary(survfit(peer, rows), times = 180, extend = TRUE)$surv)
})
write.csv(ratios[c("term", "estimate", "se", "peer", "peer_se")], "ratios.csv")
write.csv(risks, "risks.csv")
"""


@pytest.mark.skipif(shutil.which("Rscript") is None, reason="R is not installed")
def test_the_call_from_r_agrees_with_coxph(tmp_path):
    (example,) = EXAMPLE.findall(PAGE.read_text("utf-8"))
    (tmp_path / "call.R").write_text(BEFORE + example + AFTER, "utf-8")
    paths = os.pathsep.join(os.path.abspath(path) for path in sys.path)
    environment = os.environ | {"RETICULATE_PYTHON": sys.executable, "PYTHONPATH": paths}
    done = subprocess.run(
        ["Rscript", "call.R"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    if done.returncode == ABSENT:
        pytest.skip("R lacks reticulate or survival")
    assert done.returncode == 0, done.stderr

    ratios, risks = (pd.read_csv(tmp_path / name) for name in ("ratios.csv", "risks.csv"))
    assert ratios["term"].tolist() == ["treat[T.rIFN-g]", "age"]
    assert_allclose(ratios[["estimate", "se"]], ratios[["peer", "peer_se"]], rtol=1e-6)
    assert risks["treat"].tolist() == ["placebo", "rIFN-g"]
    # The baselines lie on a coarse grid, and survival is corrected for small sites.
    assert (abs(risks["estimate"] - risks["peer"]) < risks["se"] / 2).all()

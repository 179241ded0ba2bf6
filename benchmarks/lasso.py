"""The 8 cross-validated lassos of one site of the paper's design, against cv.glmnet."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.interpolate import BSpline

from benchmarks.common import best_of, run_r
from commoncurve.datasets.simulation import simulate
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.published.lasso import LassoFit, cross_validated_lasso


@dataclass(frozen=True)
class Site:
    """The arguments of `cross_validated_lasso` at one site."""

    columns: Floats
    responses: Floats
    folds: Ints
    profile: Floats

    def fit(self) -> LassoFit:
        return cross_validated_lasso(self.columns, self.responses, self.folds, profile=self.profile)


def paper_site(n: int = 500, p: int = 5_000, seed: int = 0) -> Site:
    """Draw a site whose responses are y and 7 cubic B-splines of w, with 5 folds."""
    data = simulate("paper", n=n, p=p, sites=1, seed=seed).data
    columns = np.ascontiguousarray(data.filter(regex=r"^x\d").to_numpy(np.float64).T)
    columns = columns / np.sqrt(np.mean(np.square(columns), axis=1, keepdims=True))
    knots = np.pad(np.linspace(0, 1, 5), 3, mode="edge")
    basis = BSpline.design_matrix(data["w"].to_numpy(copy=True), knots, 3).toarray()
    folds = np.random.default_rng(seed).permutation(n) % 5
    return Site(columns, np.vstack([data["y"], basis.T]), folds, np.linalg.qr(basis).Q)


def cv_glmnet(site: Site, paths: list[list[float]] | None = None) -> dict[str, Any]:
    """Return cv.glmnet's `seconds` for the site, and each response's least validation `errors`.

    `paths` gives each response's penalties in place of glmnet's own.
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        site.columns.tofile(folder / "columns")
        site.responses.tofile(folder / "responses")
        site.profile.T.tofile(folder / "profile")
        settings = {"folds": (site.folds + 1).tolist(), "paths": paths}
        (folder / "site.json").write_text(json.dumps(settings))
        return run_r("lasso.R", folder)


def run() -> list[tuple[str, str]]:
    """Time ours (the best of 5 runs) and cv.glmnet (one run) on the same rows and folds."""
    site = paper_site()
    fit = site.fit()
    walked = np.isfinite(fit.validation_errors)
    whole = cv_glmnet(site)
    cut = cv_glmnet(site, [path[on].tolist() for path, on in zip(fit.path, walked, strict=True)])
    seconds = best_of(site.fit)
    difference = np.abs(np.nanmin(fit.validation_errors, axis=1) / whole["errors"] - 1).max()
    return [
        ("8 lassos, 5 folds, n = 500, p = 5,000, one thread", f"{seconds:.2f} s"),
        ("cv.glmnet", f"{whole['seconds']:.1f} s"),
        ("Speed against cv.glmnet", f"{whole['seconds'] / seconds:.0f} times"),
        ("Penalties tried before the early stop, of 100", f"{walked.sum(axis=1).mean():.0f}"),
        ("cv.glmnet cut to those penalties", f"{cut['seconds']:.1f} s"),
        ("Speed against cv.glmnet so cut", f"{cut['seconds'] / seconds:.0f} times"),
        ("Largest gap from cv.glmnet's best validation error", f"{difference:.2%}"),
    ]

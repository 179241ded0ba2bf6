"""Small studies for the tests, and ways to open and forge their messages."""

import multiprocessing

import numpy as np
import pandas as pd
from msgspec import structs

import commoncurve as cc
from commoncurve.study import masks, packing
from commoncurve.study.folder import Folder
from commoncurve.study.letters import Reply, Request, seal, unseal

FORMULA = "y ~ s(w) + x + sex"


def hospital(seed, rows=60, family="gaussian"):
    rng = np.random.default_rng(seed)
    w, x, sex = rng.uniform(20, 80, rows), rng.normal(size=rows), rng.choice(["F", "M"], rows)
    eta = np.sin(w / 10) + 0.5 * x + 0.4 * (sex == "M")
    y = {
        "gaussian": eta + rng.normal(size=rows),
        "binomial": 1.0 * (rng.random(rows) < 1 / (1 + np.exp(-eta))),
        "poisson": 1.0 * rng.poisson(np.exp(eta)),
    }[family]
    return pd.DataFrame({"y": y, "w": w, "x": x, "sex": sex})


def hospitals(rows=60, family="gaussian", names=("north", "south", "east")):
    return {name: hospital(seed, rows, family) for seed, name in enumerate(names)}


def answer(study, data, **given):
    """Every site that is waited for answers."""
    waiting = cc.study.status(study).waiting
    return {s: cc.study.respond(study, data[s], site=s, **given) for s in waiting if s in data}


def reach(study, data, number, formula=FORMULA, **options):
    """Start a study and bring it to the opening of a round."""
    status = cc.study.init(study, formula, sites=list(data), **options)
    while status.round < number:
        answer(study, data, allow_scores=True)
        status = cc.study.advance(study)


def finish(study, data, **given):
    for _ in range(30):
        answer(study, data, **given)
        if (status := cc.study.advance(study)).done:
            return cc.load(status.fit)
    raise AssertionError("The study did not end.")


def run(study, data, formula=FORMULA, **options):
    cc.study.init(study, formula, sites=list(data), **options)
    return finish(study, data, allow_scores="sparse" in options)


def pooled(study, data, formula=FORMULA, **options):
    """The ordinary fit to the rows that the study used."""
    rows = {site: cc.study.guarded_rows(study, table, site=site) for site, table in data.items()}
    return cc.fit(formula, {site: table for site, table in rows.items() if len(table)}, **options)


def request(study, site, number):
    return unseal(Folder(study).request(site, number).read_bytes(), Request, "")


def reply(study, site, number):
    return unseal(Folder(study).reply(site, number).read_bytes(), Reply, "")


def forge(study, letter):
    """Write a letter with a valid checksum."""
    place = Folder(study).request if isinstance(letter, Request) else Folder(study).reply
    place(letter.site, letter.round).write_bytes(seal(letter, []))


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def curves(fit):
    return pd.concat([fit.curve(smooth=smooth) for smooth in fit.smooths])


def totals(study, number):
    """What the coordinator can read from a round's masked replies."""
    sent = [
        unseal(path.read_bytes(), Reply, "").masked
        for path in study.glob(f"replies/*-reply-{number}.json")
    ]
    return packing.unpack(masks.total([found.values for found in sent]), sent[0].shapes)


def assert_same(one, other, tolerance=1e-8):
    """The curves and shared terms agree closely, and a site's terms as far as it rounds them."""
    found, expected = (curves(fit)["estimate"] for fit in (one, other))
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)
    table = one.coefficients().dropna(subset="estimate")
    table = table.merge(other.coefficients(), on=["site", "term"], validate="1:1")
    allowed = np.where(table["site"].isna(), tolerance, 0.03 * table["se_y"])
    assert len(table) and (abs(table["estimate_x"] - table["estimate_y"]) <= allowed).all()


def changed(struct, path, change):
    name, _, rest = path.partition(".")
    value = getattr(struct, name)
    return structs.replace(
        struct, **{name: changed(value, rest, change) if rest else change(value)}
    )


def in_child(step):
    """Run a step in a process of its own, and return its exit code."""
    child = multiprocessing.get_context("fork").Process(target=step)
    child.start()
    child.join()
    return child.exitcode

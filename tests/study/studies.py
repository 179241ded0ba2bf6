"""Small studies for the tests, and ways to open and forge their messages."""

import numpy as np
import pandas as pd
from msgspec import structs

import commoncurve as cc
from commoncurve.study.protocol.folder import Folder
from commoncurve.study.protocol.letters import Reply, Request, seal, unseal
from commoncurve.study.protocol.party import Party

FORMULA = "y ~ s(w) + x + sex"
CODEBOOK = {
    "y": {"range": [-10, 90]},
    "w": {"range": [18, 90]},
    "x": {"range": [-6, 6]},
    "sex": {"levels": ["F", "M"]},
}
ALLOWED = {"allow_exact": True, "allow_scores": True}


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


def start(study, data, formula=FORMULA, exact=True, **options):
    options.setdefault("codebook", CODEBOOK if "~" in formula else None)
    return cc.study.init(study, formula, sites=list(data), exact=exact, **options)


def answer(study, data, **given):
    """Every site that is waited for answers."""
    waiting = [site for site in cc.study.status(study).waiting if site in data]
    return {s: cc.study.respond(study, data[s], site=s, **ALLOWED | given) for s in waiting}


def reach(study, data, number, formula=FORMULA, **options):
    """Start a study and bring it to the opening of a round."""
    status = start(study, data, formula, **options)
    while status.round < number:
        answer(study, data)
        status = cc.study.advance(study)


def finish(study, data, **given):
    for _ in range(60):
        answer(study, data, **given)
        if (status := cc.study.advance(study)).done:
            return status.fit and cc.load(status.fit)
    raise AssertionError("The study did not end.")


def run(study, data, formula=FORMULA, **options):
    """An exact study, by default, with a codebook that is drafted from all the rows."""
    drafted = cc.study.draft_codebook(pd.concat(data.values()), cluster=options.get("cluster"))
    start(study, data, formula, **{"codebook": drafted} | options)
    return finish(study, data)


def request(study, site, number):
    return unseal(Folder(study).request(site, number).read_bytes(), Request, "")[0]


def reply(study, site, number):
    return unseal(Folder(study).reply(site, number).read_bytes(), Reply, "")[0]


def key_of(study, role, name):
    return Party.of(None, Folder(study), role, name).key


def forge(study, letter, key=None):
    """Write a letter, signed with this key or else with that of its rightful sender."""
    asks = isinstance(letter, Request)
    key = key or key_of(study, *(["coordinator"] * 2 if asks else ["site", letter.site]))
    place = Folder(study).request if asks else Folder(study).reply
    place(letter.site, letter.round).write_bytes(seal(letter, [], key))


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def gaps(one, other):
    """The most that estimates differ, in standard errors, and that those differ, as a share."""
    tables = [one.coefficients().merge(other.coefficients(), on=["site", "term"], how="right")]
    for name in other.smooths:
        variable, _, by = name.partition(", by=")
        which = {"smooth": variable} | ({"by": by.rstrip("]").split("[")[-1]} if by else {})
        theirs = other.curve(**which)
        ours = one.curve(theirs.iloc[:, 0], **which)
        tables.append(ours.merge(theirs, left_index=True, right_index=True))
    both = pd.concat(tables).dropna(subset="se_y")
    moved = (both["estimate_x"] - both["estimate_y"]) / both["se_y"]
    return moved.abs().max(skipna=False), (both["se_x"] / both["se_y"] - 1).abs().max(skipna=False)


def changed(struct, path, change):
    name, _, rest = path.partition(".")
    value = getattr(struct, name)
    return structs.replace(
        struct, **{name: changed(value, rest, change) if rest else change(value)}
    )

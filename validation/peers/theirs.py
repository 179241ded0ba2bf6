"""R's answers, from a folder that keeps them, or from R where the question is new."""

import json
import shutil
import subprocess
import sys
import tempfile
from hashlib import sha256
from pathlib import Path

from validation.peers.models import Model

SCRIPTS = Path(__file__).parent / "r"
# Answers are stored after each batch, so that a run that is stopped loses little.
BATCH = 25


class NeedsR(Exception):
    """Some answers are not stored, and R cannot be asked."""


def question(model: Model, spline: dict | None, dispersion: float | None = None) -> dict:
    """All that R is told. If our fit failed, there is no spline and R places the knots.

    glmmTMB is given our gamma's `dispersion`, which is Pearson's where its own is not.
    """
    given = {"dispersion": dispersion} if model.options["family"] == "gamma ML" else {}
    return {
        "peer": model.peer,
        "formula": model.r_formula,
        "options": model.options | given,
        "points": model.points,
        "spline": spline,
        "rows": model.rows.to_dict("list"),
    }


def answers(questions: dict[str, dict], folder: Path, *, run_r: bool = True) -> dict[str, dict]:
    """Each model's `figures` and R's `complaints`, by the model's name."""
    path = folder / "answers.jsonl"
    lines = path.read_text("utf-8").splitlines() if path.exists() else []
    stored = {answer["model"]: answer for answer in map(json.loads, lines)}
    digests = {name: _digest(asked) for name, asked in questions.items()}
    new = [name for name in questions if stored.get(name, {}).get("digest") != digests[name]]
    if new and not (run_r and shutil.which("Rscript")):
        raise NeedsR(f"R must fit {len(new)} new or changed models, such as {new[0]}.")
    for start in range(0, len(new), BATCH):
        print(f"R has {len(new) - start} models to fit", file=sys.stderr, flush=True)
        batch = new[start : start + BATCH]
        for name, answer in zip(batch, _ask([questions[name] for name in batch]), strict=True):
            stored[name] = {"model": name, "digest": digests[name]} | answer
        _store(stored, path)
    return {name: stored[name] for name in questions}


def _digest(asked: dict) -> str:
    """It changes with the rows, the model, the knots or the R code that fits them."""
    code = [(SCRIPTS / f"{name}.R").read_text("utf-8") for name in ("main", asked["peer"])]
    return sha256(json.dumps([asked, code], sort_keys=True).encode()).hexdigest()[:16]


def _ask(batch: list[dict]) -> list[dict]:
    with tempfile.TemporaryDirectory() as folder:
        asked, answered = Path(folder, "questions.jsonl"), Path(folder, "answers.jsonl")
        asked.write_text("".join(json.dumps(one) + "\n" for one in batch), "utf-8")
        command = ["Rscript", "--vanilla", "main.R", asked, answered]
        subprocess.run(command, cwd=SCRIPTS, check=True, stdout=subprocess.DEVNULL)
        return [json.loads(line) for line in answered.read_text("utf-8").splitlines()]


def _store(stored: dict[str, dict], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".part")
    draft.write_text("".join(json.dumps(stored[name]) + "\n" for name in sorted(stored)), "utf-8")
    draft.replace(path)

"""Where a study stands, and the files that it ends with."""

import os
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path

from msgspec import structs

from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.errors import CommonCurveError, listing
from commoncurve.model.options import Options
from commoncurve.report.first_table import as_text
from commoncurve.report.sheets import to_csv
from commoncurve.storage import file as storage
from commoncurve.study import wording
from commoncurve.study.plans.plan import ONLY_MODEL
from commoncurve.study.protocol import older
from commoncurve.study.protocol.folder import Folder, Place, write
from commoncurve.study.protocol.ledger import Ledger, collect, load
from commoncurve.study.protocol.letters import key_fingerprint
from commoncurve.study.rounds import Results


@dataclass(frozen=True)
class Status:
    """Where a study stands. Printing it says what to do next.

    Attributes:
        options: Those of the plan's first model.
        round: The open round or, once the study is `done`, its last.
        answered: The sites with a valid reply to the open round.
        waiting: The sites without one.
        refused: A sentence for each file that cannot be used.
        declined: The sites that did not join.
        fit: The file of the first model's fit, once there is one.
        results: The file of each table, fit and margin, by its name in the plan.
        failed: Why an analysis has no result.
        keys: The fingerprint of everyone's keys, once the sites have joined.
    """

    folder: Path
    options: Options | None
    round: int
    answered: list[str]
    waiting: list[str]
    refused: list[str]
    declined: list[str]
    dropped: list[str]
    done: bool
    fit: Path | None
    results: dict[str, Path] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)
    keys: str | None = None
    about: tuple[str, ...] = ()

    def __str__(self) -> str:
        """The plan, the sites by where they stand, any refusals, and the next step."""
        lines = [
            *self.about,
            f"Done in {self.round} rounds." if self.done else f"Round {self.round} is open.",
        ]
        groups = {
            "Answered": self.answered,
            "Waiting for": self.waiting,
            "Did not join": self.declined,
            "Dropped": self.dropped,
        }
        lines += [f"{title}: {listing(names, 50)}" for title, names in groups.items() if names]
        lines += [f"The keys have the fingerprint {self.keys}."] * bool(self.keys and not self.done)
        lines += [f"{name!r} is in {path}." for name, path in self.results.items()]
        lines += [wording.failures(self.failed, True)] * bool(self.failed) + self.refused
        if self.waiting and older.ADVICE not in self.refused:
            lines.append(
                f"Next, those sites run respond on their requests in {self.folder / 'requests'}, "
                f"and their replies go in {self.folder / 'replies'}."
            )
        return "\n".join(
            lines + ["Next, run advance."] * (not (self.done or self.waiting or self.refused))
        )


def status(study: Place) -> Status:
    """Say who has answered, who has not, and which files cannot be used. Writes nothing.

    Examples:
        >>> plan = {"sites": ["a", "b"], "codebook": cc.study.draft_codebook(rows)}
        >>> status = cc.study.init("trial", "y ~ s(w)", **plan)
        >>> cc.study.status("trial").done
        False
    """
    folder = Folder(Path(study))
    if old := older.older_ledger(folder):
        asked = [] if old.done else old.remaining
        answered = [site for site in asked if os.path.lexists(folder.reply(site, old.round))]
        results = {ONLY_MODEL: folder.fit} if old.done else {}
        return Status(
            folder.root,
            old.options,
            old.round,
            answered,
            waiting=[site for site in asked if site not in answered],
            refused=[older.ADVICE] * (not old.done),
            declined=old.declined,
            dropped=[*old.dropped],
            done=old.done,
            fit=results.get(ONLY_MODEL),
            results=results,
            about=(wording.model(old.options),),
        )
    ledger, signer = load(folder)
    plan, post, changed = ledger.terms.plan, collect(folder, ledger), altered(folder, ledger)
    declined = [site for site, reply in post.replies.items() if not (ledger.roster or reply.member)]
    results = {
        name: folder.root / path
        for name, (path, _) in ledger.results.items()
        if name not in changed
    }
    first = next(iter(plan.models), "")
    return Status(
        folder=folder.root,
        options=plan.models[first].options if first else None,
        round=ledger.round,
        answered=[site for site in post.replies if site not in declined],
        waiting=post.waiting,
        refused=[*map(str, post.refused)]
        + [
            f"The file of {name!r} is lost or was edited. advance writes it again."
            for name in changed
        ],
        declined=ledger.declined + declined,
        dropped=list(ledger.dropped),
        done=ledger.over,
        fit=results.get(first),
        results=results,
        failed=ledger.failed,
        keys=key_fingerprint(signer, ledger.roster) if ledger.roster else None,
        about=(*wording.analyses(plan), wording.expected(plan)),
    )


def altered(folder: Folder, ledger: Ledger) -> list[str]:
    """The results that are no longer as the signed ledger has them."""
    paths = {name: (folder.root / path, digest) for name, (path, digest) in ledger.results.items()}
    return [
        name
        for name, (path, digest) in paths.items()
        if not path.is_file() or _digest(path.read_bytes()) != digest
    ]


def _digest(content: bytes) -> str:
    return sha256(content.replace(b"\r\n", b"\n")).hexdigest()


def with_results(folder: Folder, ledger: Ledger, results: Results) -> Ledger:
    """Write each result's file, and enter it or its failure in the ledger."""
    plan, files = ledger.terms.plan, {}
    for name, found in results.items():
        if isinstance(found, Estimate):
            path = folder.fit if [*plan.models] == [ONLY_MODEL] else folder.results / f"{name}.json"
            files[name] = path, storage.to_json(_annotated(found, ledger))
        elif not isinstance(found, CommonCurveError):
            files[name] = folder.results / f"{name}.csv", to_csv(found)
            if name in plan.tables:
                files[f"{name}, as text"] = (
                    folder.results / f"{name}.text.csv",
                    to_csv(as_text(found)),
                )
    for path, content in files.values():
        write(path, content)
    return structs.replace(
        ledger,
        results={
            k: (path.relative_to(folder.root).as_posix(), _digest(text))
            for k, (path, text) in files.items()
        },
        failed={
            name: str(found)
            for name, found in results.items()
            if isinstance(found, CommonCurveError)
        },
    )


def _annotated(estimate: Estimate, ledger: Ledger) -> Estimate:
    notes = [f"{listing(ledger.declined, 50)} did not join the study."] * bool(ledger.declined)
    for site, number in ledger.dropped.items():
        notes.append(f"{site!r} was dropped in round {number}, and nothing of it is in the fit.")
    used = estimate.accounts.used | dict.fromkeys([*ledger.declined, *ledger.dropped], 0)
    accounts = structs.replace(estimate.accounts, used=used)
    return structs.replace(estimate, accounts=accounts, notes=[*estimate.notes, *notes])

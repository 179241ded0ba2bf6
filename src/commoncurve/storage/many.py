"""Format 1 of a saved fit of many outcomes.

Each model is saved as that of one fit is. The numbers are the fields of `Common` and `Batch`, so a
change to those needs a migration here.
"""

from msgspec import Struct

from commoncurve.engine.fitting.stack import Batch, Common, Stack, Stacks
from commoncurve.storage.schema import SavedModel, model_from_saved, model_to_saved


class _Stack(Struct, forbid_unknown_fields=True):
    model: SavedModel
    common: Common
    batches: list[Batch]


class SavedStacks(Struct, forbid_unknown_fields=True):
    outcomes: list[str]
    stacks: list[_Stack]
    failed: dict[str, str]
    ids: tuple[str, ...]


def stacks_to_saved(fits: Stacks) -> SavedStacks:
    stacks = [_Stack(model_to_saved(s.model), s.common, s.batches) for s in fits.stacks]
    return SavedStacks(fits.outcomes, stacks, fits.failed, fits.ids)


def stacks_from_saved(saved: SavedStacks, source: str) -> Stacks:
    stacks = [Stack(model_from_saved(s.model, source), s.common, s.batches) for s in saved.stacks]
    return Stacks(saved.outcomes, stacks, saved.failed, saved.ids)

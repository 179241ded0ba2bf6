"""From the first sums: which levels' coefficients are determined, and axes for the random ones."""

import numpy as np

from commoncurve.engine.fitting.plan import MIN_RANDOM_SITES, Plan
from commoncurve.engine.reml.groups import Component, Priors
from commoncurve.engine.reml.mixed import coordinates, fixed_directions
from commoncurve.errors import CommonCurveError
from commoncurve.linalg.arrays import Floats
from commoncurve.linalg.arrow import RANK_TOLERANCE, scaled_eigh
from commoncurve.linalg.bordered import UNPENALISED, Bordered, without_repeats
from commoncurve.model.levels import Block

# The columns beside the largest factor's are solved densely: 290 MB, and seconds for each step.
MAX_DENSE = 6000


def check_blocks(plan: Plan, blocks: list[Block]) -> None:
    """Refuse too many levels to solve for, and too few to show a variance."""
    if (dense := blocks[-1].columns.stop - blocks[0].columns.stop) > MAX_DENSE:
        beside = "Beside the largest factor's, the" if blocks[0].parts else "The"
        raise CommonCurveError(
            f"{beside} groups and sites have {dense:,} coefficients, and the limit is "
            f"{MAX_DENSE:,}. Leave out a random slope or a factor, or share the sites' terms."
        )
    for block in (block for block in blocks if block.term and block.term.random):
        assert block.term is not None
        if block.count < MIN_RANDOM_SITES:
            raise CommonCurveError(
                f"A variance needs at least {MIN_RANDOM_SITES} groups, and {block.term.label!r} "
                f"has {block.count}. Make it a fixed term."
            )
        if block.count + MIN_RANDOM_SITES > plan.rows.sum() and not plan.model.design.dense:
            raise CommonCurveError(
                f"{block.term.label!r} has a level for each row, so its effects cannot be told "
                "from the noise. Leave it out: counts and trials get a dispersion of their own."
            )


def first_priors(plan: Plan, blocks: list[Block], gram: Bordered) -> Priors:
    """Flat priors for the fixed directions of each block, and the random ones' components."""
    fixed, components = [], []
    for place, block in enumerate(blocks):
        squares = gram.diagonal(block.start, block.count, block.width)
        fixed.append(root := np.zeros(squares.shape))
        for part in block.parts:
            own, directions = squares[:, part.columns, part.columns], np.eye(part.design.size)
            if block.own:
                means = own[:, 0].sum(axis=0) / max(own[:, 0, 0].sum(), 1e-300)
                directions = fixed_directions(plan.model, means)
            directions = directions if block.own else directions[:, ~part.design.random]
            free = slice(part.columns.start, part.columns.start + directions.shape[1])
            root[:, part.columns, free] = (
                UNPENALISED * directions @ _unit_root(directions.T @ own @ directions)
            )
            if part.random:
                mean = own.mean(axis=0)
                components.append(
                    Component(place, block, part, directions, *coordinates(part.design, mean, mean))
                )
    return Priors(without_repeats(gram, fixed), components)


def _unit_root(grams: Floats) -> Floats:
    """Each level's F with F'GF = I, but for columns of zero where G is singular."""
    if grams.shape[1] < 2:
        return np.divide(1, np.sqrt(grams.clip(0)), out=0 * grams, where=grams > 0)
    values, vectors, scale = scaled_eigh(grams)
    kept = values > 10 * RANK_TOLERANCE
    return np.asarray(scale[:, :, None] * vectors * (kept / np.sqrt(values.clip(1e-300)))[:, None])

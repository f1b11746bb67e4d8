"""Which of a table's rows to validate on. Each function gives masks or keys, one for each row."""

from collections.abc import Iterable

import numpy as np

from zgrad.backends.kernels.random import split_mix
from zgrad.backends.storage import Array
from zgrad.training.data.validation_split import share_of

_USUAL_SHARE, _LARGEST_SHARE = 0.1, 0.2
_ENOUGH_ROWS, _MOST_ROWS = 300, 100_000


def usual_share(rows: int) -> float:
    """More of a small table, and less of a huge one."""
    return min(max(_USUAL_SHARE, _ENOUGH_ROWS / rows), _LARGEST_SHARE, _MOST_ROWS / rows)


def copy_keys(columns: Iterable[Array], rows: int) -> Array:
    """Equal for copies of a row. All differ where a table has few possible rows, which recur."""
    keys = np.zeros(rows, np.uint64)
    for column in columns:
        keys ^= np.nan_to_num(column + np.float32(0), nan=np.inf).astype("f4").view(np.uint32)
        keys *= np.uint64(0x9E3779B97F4A7C15)
        keys ^= keys >> np.uint64(29)
    different = np.count_nonzero(np.diff(np.sort(keys))) + 1
    return keys if different >= max(rows / 10, 50) else np.zeros(rows, np.uint64)


def numbered_groups(keys: Array, seed: int) -> Array:
    """From 0, in a random order. A row whose key is 0 is a group of its own."""
    alone = np.flatnonzero(keys == 0)
    keys[alone] = alone
    groups: Array = np.unique(split_mix(seed, keys), return_inverse=True)[1]
    return groups


def at_random(groups: Array, classes: Array | None, share: float) -> Array:
    """Whole groups, with that share of each class. A group counts towards its rarest class."""
    sizes = np.bincount(groups)
    strata, is_held = np.zeros(len(sizes), np.int16), np.zeros(len(sizes), bool)
    if classes is not None:
        for number in np.argsort(-np.bincount(classes), kind="stable"):
            strata[groups[classes == number]] = number
    for number in np.unique(strata):
        own = np.flatnonzero(strata == number)
        is_held[own[share_of(sizes[own], share)]] = True
    held: Array = is_held[groups]
    return held


def latest(times: Array, share: float) -> Array:
    """Rows of one time stay together, and those of the first time stay to be trained on."""
    first = np.sort(times)[min(round((1 - share) * len(times)), len(times) - 1)]
    is_late: Array = (times >= first) & (times > times.min())
    return is_late


def of_new_groups(groups: Array, is_late: Array, share: float) -> tuple[Array, Array]:
    """To train on and to validate on: early rows of some groups, and late rows of the others.

    Those others have the fewest early rows, and at most about `share` of those are given up.
    """
    early = np.bincount(groups[~is_late], minlength=groups.max() + 1)
    late_groups = np.unique(groups[is_late])
    newest = late_groups[np.argsort(early[late_groups], kind="stable")]
    count = max(1, np.count_nonzero(early[newest].cumsum() <= share * early.sum()))
    is_held = np.isin(groups, newest[:count])
    return ~is_late & ~is_held, is_late & is_held

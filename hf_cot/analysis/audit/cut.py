"""The suspicion above which a row is suspect, found without knowing which rows are wrong or how many."""

import numpy as np

# Odds of about 250 to 1. A right row seldom gets so much, even from a weak model.
HIGHEST_CUT = 5.5
# About 1,000 to 1, where a step may be put in many ways.
HIGHEST_CUT_OF_TEXT = 7.0
_WINDOW = 0.5
_PLACES = np.arange(-300, 301) / 10
# A gap holds so many times fewer rows than the fullest window on either side, and so many standard errors fewer.
_TIMES, _ERRORS = 4, 3


def gap_in(suspicions: np.ndarray, highest: float) -> float | None:
    """The emptiest place of the first gap, from 0 to `highest`, that has a crowd of rows on each side."""
    values = np.sort(suspicions.clip(_PLACES[0], _PLACES[-1]))
    counts = np.searchsorted(values, _PLACES + _WINDOW / 2) - np.searchsorted(values, _PLACES - _WINDOW / 2)
    crowd = np.minimum(np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])[::-1])
    is_gap = (_TIMES * counts <= crowd) & (crowd - counts > _ERRORS * np.sqrt(crowd + counts))
    gaps = np.flatnonzero(is_gap & (_PLACES >= 0) & (highest >= _PLACES))
    if not len(gaps):
        return None
    # Chance may break a gap up. It ends at the next crowd.
    is_crowded = (2 * counts > crowd) & (np.arange(len(counts)) > gaps[0])
    first = gaps[gaps < is_crowded.argmax()]
    emptiest = first[counts[first] == counts[first].min()]
    return float(_PLACES[emptiest[len(emptiest) // 2]])

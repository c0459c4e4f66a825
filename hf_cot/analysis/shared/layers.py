"""Which layers of a deep model an analysis looks at."""

import math


def spaced_layers(count: int, step: int | None) -> list[int]:
    """From the embedding to the last of `count` blocks. By default each one, or eight steps past twelve blocks."""
    return [*range(0, count, step or (1 if count <= 12 else math.ceil(count / 8))), count]

"""The unit of a value, and whether two units agree. pint is loaded only when two differ."""

import re
from fractions import Fraction
from functools import cache
from typing import Any

# To pint, `pm` is picometres and `C` is coulombs. `_OPPOSITES` tells the two kinds of degree apart.
_SYNONYMS = dict.fromkeys(("c", "f", "celsius", "fahrenheit"), "degree") | {"am": "", "pm": "", "gm": "g", "kmh": "kph"}
_SYNONYMS |= {"usd": "dollar", "bucks": "dollar", "eur": "euro", "gbp": "pound", "inr": "rupee", "jpy": "yen"}
_MONEY = ("dollar", "euro", "rupee", "yen", "won", "yuan", "peso", "franc")
# pint lets any unit take any prefix, and would read `cats` as hundredths of a technical atmosphere.
_PREFIXED = {"meter", "gram", "second", "liter", "mole", "calorie", "bar", "ohm", "bit", "baud", "barn"}
# A number of things, as in `5 tablets`, is no measure. Two such words may well be synonyms.
_COUNTED = re.compile(r"(?!(?:units|points|times|[a-z]+wards)$)[a-z]{2,}[^\Wsui]s")
# The groups of one pattern exclude each other.
_OPPOSITES = (
    r"(north)|(south)|(east)|(west)|\b(?:(left)|(right)|(am)|(pm)|(bce?)|(ad|ce)|(c|celsius)|(f|fahrenheit))\b",
    r"\b(?:(more|increase|profit|gain|rise|above|longer|higher|older|taller|faster|later|larger|greater|clockwise)"
    r"|(less|fewer|decrease|loss|fall|below|shorter|lower|younger|slower|earlier|smaller|\w+clockwise))[sd]?\b",
)


@cache
def _registry() -> Any:
    import pint

    registry: Any = pint.UnitRegistry(non_int_type=Fraction)
    registry.load_definitions([f"{name} = [{name}]" for name in (*_MONEY, "IU", "mEq")])
    registry.load_definitions(["cent = dollar / 100 = _ = penny = pennie", "pence = pound / 100", "US_dollar = dollar"])
    return registry


def _known(word: str) -> str | None:
    """pint's name for the word. `mg` is not `Mg`, but `Miles` is `miles`."""
    for spelling in (word, word.lower()):
        for prefix, name, _ in _registry().parse_unit_name(spelling):
            if spelling.startswith(prefix) or name in _PREFIXED or not spelling[1:].islower():
                return str(prefix + name)
    return None


def _read(unit: str) -> tuple[dict[str, int], list[set[Any]]]:
    """The powers of the measures, and what else must agree: what it is a rate of, and its side of each opposite."""
    from pint.util import ParserHelper

    text = re.sub(r"(\w+) (\w+)", lambda pair: _known(f"{pair[1]}_{pair[2]}") or pair[0], unit)  # `light years`
    try:
        powers: dict[str, Any] = dict(ParserHelper.from_string(f"1 {text}".replace(" cu ", " cubic ")))
    except Exception:  # its parser raises anything on words that are no product
        powers = dict.fromkeys(text.split(), 1)
    named = {name: int(power) for word, power in powers.items() if (name := _known(_SYNONYMS.get(word.lower(), word)))}
    # Metres per second are no metres, but dollars an hour are dollars, and hours a day are hours.
    physical = any(power > 0 and name not in (*_MONEY, "US_dollar", "cent") for name, power in named.items())
    per = {name for name in named if named[name] < 0 and (not physical or name in ("day", "week", "month", "year"))}
    sides = ({word.lastindex for word in re.finditer(pattern, unit.lower())} for pattern in _OPPOSITES)
    return {name: power for name, power in named.items() if name not in per}, [per, *sides]


def conversions(unit: str, target: str) -> set[Fraction]:
    """How many of `target` one `unit` may be: no number if they conflict, and 1 unless both are measures."""
    if unit and target and unit != target:
        (measure, senses), (target_measure, target_senses) = _read(unit), _read(target)
        if any(one and other and one != other for one, other in zip(senses, target_senses, strict=True)):
            return set()
        if measure and target_measure:
            sides = (_registry().get_root_units(_registry().UnitsContainer(side)) for side in (measure, target_measure))
            (size, base), (target_size, target_base) = sides
            return {Fraction(size) / Fraction(target_size)} if base == target_base else set()
        if (measure and _COUNTED.fullmatch(target)) or (target_measure and _COUNTED.fullmatch(unit)):
            return set()
    # `25%` answers both "what percentage?" (25) and "what share?" (0.25).
    return {Fraction(1), Fraction(100) ** (target.startswith("percent") - unit.startswith("percent"))}

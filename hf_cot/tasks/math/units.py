"""The unit of a value, and whether two units agree. pint is loaded only when two differ."""

import re
from fractions import Fraction
from functools import cache
from typing import Any

_SYNONYMS = {"c": "celsius", "f": "fahrenheit", "fewer": "less", "gm": "g", "kgs": "kg", "usd": "dollar", "kmh": "kph"}
_SYNONYMS |= {"bucks": "dollar", "people": "person", "children": "child"}
# pint would take `pm` for picometres, and Celsius is no multiple of Fahrenheit. These are compared as words.
_WORDS = ("am", "pm", "celsius", "fahrenheit")
# pint lets any unit take any prefix, and would read `cats` as hundredths of a technical atmosphere.
_PREFIXED = {"meter", "gram", "second", "liter", "mole", "molar", "watt", "watt_hour", "joule", "calorie", "newton"}
_PREFIXED |= {"pascal", "volt", "electron_volt", "ampere", "ohm", "farad", "hertz", "byte", "bit"}


@cache
def _registry() -> Any:
    import pint

    registry: Any = pint.UnitRegistry(non_int_type=Fraction)
    registry.load_definitions(["dollar = [money]", "cent = dollar / 100 = _ = penny = pennie"])
    return registry


def _known(word: str) -> str | None:
    """pint's name for the word. `mg` is not `Mg`, but `Miles` is `miles`."""
    readings = (each for spelling in (word, word.lower()) for each in _registry().parse_unit_name(spelling))
    return next((prefix + name for prefix, name, _ in readings if not prefix or name in _PREFIXED), None)


def _read(unit: str) -> tuple[dict[str, int], set[str]]:
    """The powers of the units that pint knows, and the stems of the other words, among which `*` stands for those."""
    from pint.util import ParserHelper

    text = re.sub(r"(\w+) (\w+)", lambda pair: _known(f"{pair[1]}_{pair[2]}") or pair[0], unit)  # `light years`
    try:
        powers: dict[str, Any] = dict(ParserHelper.from_string(f"1 {text}"))
    except Exception:  # its parser raises anything on words that are no product
        powers = dict.fromkeys(text.split(), 1)
    measure, words = dict[str, int](), set()
    for word, power in powers.items():
        word = _SYNONYMS.get(word.lower(), word)
        name = None if word.lower() in _WORDS else _known(word)
        # Metres per second are no metres, but dollars an hour are dollars, and hours a day are hours.
        if name and (power > 0 or (name not in ("day", "week", "month", "year") and set(measure) - {"dollar", "cent"})):
            measure[name] = int(power)
        else:
            words.add(name or re.sub("(?:ie|e|y)?s?$|(?<=个).*", "", word.lower()))
    return measure, words - {"unit"} | ({"*"} if measure else set())


def conversions(unit: str, target: str) -> set[Fraction]:
    """How many of `target` one `unit` may be: no number if they are different things, and 1 if either is missing."""
    if unit == target or not unit or not target:
        # `25%` answers both "what percentage?" (25) and "what share?" (0.25).
        return {Fraction(1), Fraction(100) ** (target.startswith("percent") - unit.startswith("percent"))}
    (measure, words), (target_measure, target_words) = _read(unit), _read(target)
    if not (words <= target_words or target_words <= words):
        return set()
    if not measure or not target_measure:
        return {Fraction(1)}
    sides = (_registry().get_root_units(_registry().UnitsContainer(side)) for side in (measure, target_measure))
    (size, base), (target_size, target_base) = sides
    return {Fraction(size) / Fraction(target_size)} if base == target_base else set()

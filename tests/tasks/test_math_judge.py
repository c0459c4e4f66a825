"""The judge never accepts a different value, and accepts the same one in any spelling."""

import re
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hf_cot.tasks.math.answers import final_answer, has_answered, marked_answer
from hf_cot.tasks.math.values import same_value


def is_right(output, gold):
    return same_value(final_answer(output), gold)


# An answer as it stands in a box or after the marker, the golds that it equals, and those that it does not.
VALUES = [
    ("1.6 \\times 10^{-19}", ["1.6e-19", "16 \\cdot 10^{-20}"], ["3.2 \\times 10^{-19}", "1.6", "0", "19"]),
    ("2.5 \\times 10^{3}", ["2.5e3", "2500"], ["2.5", "3"]),
    ("3 × 10⁸ m/s", ["3e8"], ["3", "8", "3108"]),
    ("\\frac{1}{2^{70}}", ["2^{-70}"], ["\\frac{1}{2^{71}}", "0", "0.0"]),
    ("\\frac{1}{2^{5000}}", [], ["\\frac{1}{2^{5001}}", "0"]),
    ("10^{100} + 1", [], ["10^{100}"]),
    ("0.0000001x", ["\\frac{x}{10^7}"], ["0.0000002x", "0"]),
    ("(10^{-30}, 1)", [], ["(10^{-31}, 1)"]),
    ("1.414214", ["\\sqrt{2}"], ["1.414213"]),
    ("1.4142139", [], ["\\sqrt{2}"]),
    ("0.0000001", [], ["\\frac{1}{9000000}"]),
    ("0.\\overline{3}", ["\\frac13"], ["0.3", "0"]),
    ("-1.1\\overline{6}", ["-7/6"], ["-1.16", "7/6"]),
    ("0.333...", [], ["0.333"]),
    ("4:20", ["04:20", "4:20 p.m."], ["1:05", "0.2", "20:4", "4", "20"]),
    ("4:20 \\text{ a.m.}", ["4:20 AM"], ["4:20 \\text{ p.m.}"]),
    ("3 5 5 9", ["3, 5, 5, 9"], ["9 5 5 3", "22", "3 5 9"]),
    ("(3 5)", [], ["(5 3)", "8"]),
    ("2020-01-05", [], ["2020-05-01", "2014"]),
    ("1/2/2020", [], ["2/4/2020"]),
    ("02-Jan", [], ["2"]),
    ("0.5", ["\\frac12 or 0.5"], ["0.5 or 2"]),
    *((f"5 {words}", [], ["5"]) for words in ("quadrillion", "sevenths", "grand", "or more", "or six", "at most")),
    ("3-5", [], ["4-6", "-2", "5"]),
    ("4, 9", ["4,9", "(4, 9)", "\\{9, 4\\}", "9, 4"], ["(9, 4)", "4, 9, 9", "4", "9"]),
    ("5, 5", [], ["5"]),
    ("x = 9 \\text{ or } x = 4", ["4, 9"], ["4", "9"]),
    ("1 + \\sqrt{2}, 1 - \\sqrt{2}", ["1 \\pm \\sqrt{2}"], ["1 + \\sqrt{2}"]),
    ("±5", ["\\pm 5"], ["5", "-5"]),
    ("2 < x \\le 7", ["(2,7]"], ["(2,7)", "[2,7]", "7"]),
    ("x ≥ 3", ["x \\ge 3", "[3, \\infty)"], ["3", "x > 3"]),
    ("< 5", [], ["5"]),
    ("\\textbf{(C)}\\ 42", ["42", "C", "\\text{(C)}"], ["B", "43"]),
    ("½", ["0.5"], ["1", "2", "12"]),
    ("3¾", ["3.75"], ["3", "33/4", "34"]),
    ("2³", ["8"], ["23", "2"]),
    ("2**3", ["8"], ["23"]),
    ("2√3", ["\\sqrt{12}"], ["2", "3"]),
    ("3π", ["3\\pi"], ["3"]),
    ("52₈", ["52_8"], ["528", "52"]),
    ("\uff0d\uff14\uff12", ["-42"], ["42"]),
    ("negative 5", ["-5"], ["5"]),
    ("-€5", ["-5"], ["5"]),
    ("3\u202f400", ["3400"], ["3", "400"]),
    ("0,125", [], ["125", "0"]),
    ("1.5 million", ["1500000"], ["1.5"]),
    ("3 \\text{ million}", ["3000000"], ["3"]),
    ("3万", ["30000"], ["3"]),
    *((f"42 {unit}", ["42"], ["2", "-42"]) for unit in ("años", "€", "m/s", "m/s^2", "km/h", "cm²", "kg/m^3", "N")),
    *((f"42{unit}", ["42"], ["2"]) for unit in ("个", " рублей", "kg", "^\\circ", " \\text{ cm}^2", "\\,\\mathrm{m}")),
    *((f"2{variable}", [], ["2"]) for variable in ("t", "h", " ab", "\\mathrm{i}")),
    ("5 mg", ["5", "5 milligrams", "0.005 g", "5mg", "5 \\text{ mg}"], ["5 g", "5 Mg", "5 ml", "5 IU", "5%"]),
    ("5g", ["5", "5 grams", "5 g"], ["5 mg", "5 kg"]),
    ("5m", ["5 meters", "500 cm"], ["5", "5 cm"]),
    ("180 minutes", ["3 hours", "180 min"], ["180 hours", "3", "180 seconds"]),
    ("\\$50", ["50", "50 dollars", "$50.00", "5000 cents", "50 USD"], ["50 cents", "€50", "£50", "50¢"]),
    ("$12 an hour", ["$12", "12 dollars per hour", "$12/hr"], ["$12 per day", "12 hours"]),
    ("5 miles to the south", ["5 miles", "5 mi south"], ["5 miles north", "5 km south"]),
    ("36 km/h", ["10 m/s", "36 kilometres per hour", "36 kph"], ["36 km", "36 mph", "36 m/s"]),
    ("9.8 meters per second per second", ["9.8 m/s^2", "9.8 m s^{-2}"], ["9.8 m/s"]),
    ("40 \\text{ cm}^2", ["40 square centimeters", "40 sq cm", "40 cm²"], ["40 cm", "40 cm^3", "40 m^2"]),
    ("2\\sqrt{3} \\text{ m}", ["200\\sqrt{3} cm", "\\sqrt{12} meters"], ["2\\sqrt{3} cm"]),
    ("20°C", ["20 degrees Celsius", "20 degrees", "20"], ["20°F", "20 K"]),
    ("90^\\circ", ["90 degrees"], ["90 radians"]),
    ("25 percent", ["25%", "0.25", "25"], ["25 kg"]),
    ("7 mg", ["7 units", "7 daily"], ["7 tablets"]),
    ("18 pupils", ["18 students", "18 pupil", "18"], ["19 pupils"]),
    *((f"18 {words}", ["$18", "18 eggs", "18 kg"], ["19"]) for words in ("every day", "left", "more")),
    *((f"18 {things}", ["18", "18 eggs"], ["$18", "18 kg"]) for things in ("cats", "pins")),
    ("24 sq. cm", ["24 cm^2", "24 sq. cm."], ["24 cm", "24 sq. ft."]),
    ("24 cu. ft", ["24 cubic feet"], ["24 ft", "24 sq ft"]),
    ("50 EUR", ["€50", "50 euros"], ["$50", "£50"]),
    ("50 US dollars", ["$50", "50 bucks"], ["50 yen"]),
    ("50 pence", ["£0.50"], ["£50"]),
    ("5 l", ["5 L", "5000 cc"], ["5 mL"]),
    ("5 mSv", ["0.005 sieverts", "5 millisieverts"], ["5 sieverts"]),
    ("5 Mb", ["5 Mb"], ["5 MB", "5 kb"]),
    ("5 mg/day", ["5 mg", "5 mg per day"], ["5 mg/week", "5 g/day"]),
    ("3 hours longer", ["3 hours more", "180 minutes"], ["3 hours less", "3 hours shorter"]),
    ("$18 loss", ["$18"], ["$18 profit"]),
    ("90 degrees clockwise", ["90°"], ["90 degrees counterclockwise"]),
    ("$1,200 or $1200", ["1200", "$1,200"], ["200", "1"]),
    ("1,200 and 3,400", ["3400, 1200"], ["1, 200, 3, 400"]),
    ("3 hours 20 minutes", ["3 hours 20 minutes"], ["20 hours 3 minutes", "3 hours 20 seconds", "20"]),
    ("3 cm, 5 cm", ["5 cm, 30 mm"], ["3", "3 m, 5 m"]),
    ("3 pens and 5 cats", ["3, 5"], ["3", "5"]),
    ("5, -2", ["-2, 5", "x = -2 or x = 5", "x_1 = -2, x_2 = 5"], ["(-2, 5)", "5, 2"]),
    ("x = 2, y = 1", ["2, 1", "y = 1, x = 2"], ["1, 2", "x = 1, y = 2"]),
    ("a:b = 4:9", ["4:9"], ["9:4"]),
    ("m n-\\lfloor m / 2\\rfloor", ["m n-\\lfloor m / 2\\rfloor"], ["2"]),
    ("2 hours or 120 minutes", ["2", "2 hours"], ["3"]),
    ("\\pi r^2 h", [], ["\\pi r^2"]),
    ("\\text{April } 5", [], ["\\text{March } 5"]),
    *((text, [], ["3"]) for text in ("3 hours 20 minutes", "3 and a half", "more than 3", "3 out of 4", "3 squared")),
]


@pytest.mark.parametrize(("answer", "same", "different"), VALUES, ids=[ascii(row[0]) for row in VALUES])
def test_a_stated_answer_equals_its_own_value_and_no_other(answer, same, different):
    for output in (f"So \\boxed{{{answer}}}.", f"The answer is: {answer}"):
        assert [gold for gold in same + different if is_right(output, gold)] == same, output


@pytest.mark.parametrize(
    ("output", "value"),
    [
        ("The area is 40 m^2.", "40"),
        ("The area is 40 cm^2.", "40"),
        ("It falls at 9.8 m s^{-2}, as usual.", "9.8"),
        ("She needs 3¾ cups.", "3.75"),
        ("Il reste 3 400 euros.", "3400"),
        ("Son de 12 metros.", "12"),
        ("答案是-42。", "-42"),
        ("We get $x >= 3$.", "x \\ge 3"),
        ("So, 60% are left (12 of them).", "12"),
        ("It is $1.2 million a year.", "1200000"),
        ("They meet at 4:20.", "4:20"),
        ("That is 2^10.", "1024"),
        ("She has 5!", "5"),
        ("There are 5! ways.", "120"),
        ("It is a 4-week month.", "4"),
        ("\\[ 5 \\text{ pens} \\times 3 = 15 \\text{ pens} \\]", "15"),
        ("The roots are \\boxed{4} and \\boxed{9}.", "4, 9"),
        ("The roots are $x = \\boxed{4}$, $x = \\boxed{9}$.", "4, 9"),
        ("First \\boxed{4}, and so in all \\boxed{9}.", "9"),
    ],
)
def test_a_number_in_a_sentence_is_read_whole(output, value):
    assert is_right(output, value)
    assert not [piece for piece in re.findall(r"\d+", output) if piece != value and is_right(output, piece)]


@pytest.mark.parametrize(
    "output",
    [
        "Es bleiben 7,5 Liter.",
        "Das sind 1.234,56 Euro.",
        "It costs 1'200 francs.",
        "It takes 3 hours and 20 minutes.",
        "She needs 3 and a half cups.",
        "It is the square root of 2.",
        "The total – 42 pens.",  # noqa: RUF001
        "The totals:\n- 42",
        "So she has 16 -",
        "It is 5 pens or 6 pens.",
        "It is COVID-19.",
        "The answer is: not 5\nSo 5 it is.",
    ],
)
def test_a_reading_that_is_in_doubt_is_unparsed(output):
    assert final_answer(output) is None


@pytest.mark.parametrize(
    "hedge",
    [
        "{} or {}",
        "{}, or {}",
        "{} (or {})",
        "{}; {}",
        "{}, or maybe {}",
        "{}. Or perhaps {}",
        "{}, possibly {}",
        "{}, but it could also be {}",
        "either {} or {}",
        "{} and/or {}",
        "{}, though it might be {}",
        "{}, but maybe {}",
        "{} if x is odd, or {} if not",
        "{} if n > 2, otherwise {}",
    ],
)
@pytest.mark.parametrize(
    "pair", [("5", "6"), ("5 pens", "6 pens"), ("$5", "$6"), ("\\boxed{5}", "\\boxed{6}"), ("(A)", "(B)")]
)
def test_a_hedge_gets_nothing(hedge, pair):
    for frame in ("The answer is: {}", "So the answer is {}."):
        output = frame.format(hedge.format(*pair))
        assert [gold for gold in "56AB" if is_right(output, gold)] == [], output


@pytest.mark.parametrize(
    "output",
    [
        "\\[ \\boxed{5} \\]\nor\n\\[ \\boxed{6} \\]",
        "$$\n\\boxed{5}\n$$\n\n**or**\n\n$$\n\\boxed{6}\n$$",
        "\\boxed{5} dollars or \\boxed{6} dollars",
        "The answer is 5 if Ann counts, and 6 otherwise.",
        "The answer is: 5 red apples in total or 6",
        "The answer is: 5, but 6 is also possible.",
    ],
)
def test_a_hedge_over_several_lines_or_clauses_gets_nothing(output):
    assert [gold for gold in "56" if is_right(output, gold)] == []


@pytest.mark.parametrize(
    ("output", "right", "wrong"),
    [
        ("First \\boxed{3}, which is one box.\nThe final answer is $1,240$.", "1240", "3"),
        ("We get \\boxed{x=4}.\nThe answer is option D.", "D", "C"),
        ("So \\boxed{12}. The answer is right for all 3 cases.", "12", "3"),
        ("So \\boxed{12}. If the answer is 13, one is left over.", "12", "13"),
        ("\\boxed{\\dfrac{1}{3}}\n\n**Answer:** 0.33", "1/3", "0.33"),
        ("\\boxed{x = \\frac{2}{3}}\nThe answer is 66.7%.", "2/3", "66.7"),
        ("\\boxed{2\\sqrt{2}}\nThe answer is 2.83 when rounded.", "\\sqrt{8}", "2.83"),
        ("\\boxed{0.125}\nAnswer: 0.13", "1/8", "0.13"),
        ("Each gets \\boxed{\\frac{1}{2}}.\nThe final answer is 7.5.", "7.5", "0.5"),
        ("First \\boxed{4}.\nThe final answer is 5.", "5", "4"),
        ("\\boxed{5}\nAnswer: 5 g", "5 g", "5 mg"),
        ("\\boxed{18}\n\nNote: if eggs were $3, the answer is 27.", "18", "27"),
        ("\\[\\boxed{5}\\]\nand\n\\[\\boxed{-2}\\]", "-2, 5", "-2"),
        ("\\boxed{120} minutes or \\boxed{2} hours", "2 hours", "2 minutes"),
        ("She makes $\\boxed{18}$ every day.", "$18", "$19"),
        ("She has \\boxed{18} left.", "18 eggs", "19 eggs"),
        ("The answer is: 18 when she sells 9.", "18", "9"),
        ("The answer is 5. Otherwise 6 would be left.", "5", "6"),
        ("It has 2 legs. The correct option is B.", "B", "2"),
        ("It weighs $\\boxed{5}$ grams.", "5 g", "5 mg"),
        ("So she pays $5 + $45 = $50.", "$50", "50 cents"),
        ("So $5 + 45 = 50$.", "50 cents", "$5"),
        ("The answer is: $50$", "50 cents", "5"),
        ("The answer is: (D). (A) is too soft.", "D", "A"),
    ],
)
def test_the_last_word_on_the_answer_counts_with_its_unit(output, right, wrong):
    assert (is_right(output, right), is_right(output, wrong)) == (True, False)


def test_a_list_can_keep_its_order():
    assert [same_value(answer, "1, 2, 3", ordered=True) for answer in ("1,2,3.0", "3, 2, 1")] == [True, False]


@pytest.mark.parametrize(
    "working",
    [
        "Pump: 9 litres\nUser: 4 litres\n",
        "Dog: 4 legs\n\nHuman: 2 legs\n",
        "P: 6 litres\nQ: 7 litres\n",
        "Step 1: we have 6 crates.\nProblem: we lack the total.\n6 * 7 = 42\n",
        "We have 6 crates.\n\nProblem: we lack the total.\n\n",
        "We have 6 crates.\nQ: How many bottles are in one?\nA: 7\n",
        "I must end with #### <answer>.\n6*7=42\n",
        "The earlier example ended with #### 11, so I use that form.\n6 * 7 = 42.\n",
        "The earlier example ended with #### 11\n",
        'I must write "The answer is: 11" as they did.\n',
        "The form is\nThe answer is: [your answer]\n",
        "I put it in \\boxed{answer}.\nProblem: 6 crates\n",
    ],
)
def test_working_that_looks_like_an_end_is_none(working):
    assert not has_answered(working)
    for ending in ("#### 42", "The answer is: 42", "So \\boxed{42}, in the form `\\boxed{}`.", "So it is 42."):
        assert final_answer(working + ending) == "42"


@pytest.mark.parametrize(
    "run_on",
    ["\n\nQuestion: Who has more?\n#### 3", "\nQ: What is 1 + 2?\nThe answer is: 3", "\nProblem: Solve 2x = 6.\nx = 3"],
)
def test_an_invented_question_ends_a_reply_that_has_no_marker(run_on):
    assert (final_answer(f"She has 42.{run_on}"), has_answered(f"She has 42.{run_on}")) == ("42", True)


def test_a_marker_within_the_last_sentence_counts():
    assert marked_answer("She has 6 * 7 pens #### 42") == marked_answer("Thus The answer is: 42.\n") == "42"


@pytest.mark.parametrize(
    "form",
    [
        "{}</think>\n{}",
        "<think>{}</think>{}",
        "[THINK]{}[/THINK]{}",
        "<|channel>thought\n{}\n<channel|>{}<turn|>",
        "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>{}<|return|>",
        "analysis{}assistantfinal{}",
    ],
)
def test_the_reply_follows_the_thinking(form):
    output = form.format("The answer is: 7\nNo, I end with `</think>`.\n\nQuestion: is it 8?", "The answer is: 6")
    assert marked_answer(output) == "6"


SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
FULL_WIDTH = str.maketrans({digit: chr(0xFF10 + int(digit)) for digit in "0123456789"})


def spellings(sign, digits, exponent):
    """Ways to write sign * digits * 10 ** exponent."""
    plain = f"{digits}{'0' * exponent}" if exponent >= 0 else f"{digits:0{1 - exponent}d}"
    whole, places = (plain, "") if exponent >= 0 else (plain[:exponent], f".{plain[exponent:]}")
    unsigned = [
        *(f"{int(whole):,}".replace(",", gap) + places for gap in ("", ",", " ", "\u202f", "{,}", "\\,")),
        (whole + places).translate(FULL_WIDTH),
        f"{digits}e{exponent}",
        f"{digits} \\times 10^{{{exponent}}}",
        f"{digits}×10{str(exponent).translate(SUPERSCRIPTS)}",
        f"{digits} * 10**{exponent}",
        f"\\frac{{{digits}}}{{10^{{{-exponent}}}}}",
    ]
    return [(minus if sign < 0 else "") + text for text in unsigned for minus in ("-", "−", "-$", "negative ")]


FRAMES = [
    "The answer is: {}",
    "#### {}",
    "So \\boxed{{{}}}.",
    "It is {} now.",
    "答案是{}。",
    "We get $x = {}$ in all.",
]


@settings(max_examples=150)
@given(st.sampled_from([1, -1]), st.integers(1, 10**12), st.integers(-40, 20), st.randoms(use_true_random=False))
def test_a_changed_digit_sign_or_exponent_makes_a_right_answer_wrong(sign, digits, exponent, rng):
    text, place = str(digits), rng.randrange(len(str(digits)))
    other_digits = int(text[:place] + rng.choice("123456789".replace(text[place], "")) + text[place + 1 :])
    gold, frame = rng.choice(spellings(sign, digits, exponent)), rng.choice(FRAMES)
    spelling = rng.randrange(len(spellings(sign, digits, exponent)))
    value = sign * digits * Fraction(10) ** exponent
    assert is_right(frame.format(spellings(sign, digits, exponent)[spelling]), f"{value.numerator}/{value.denominator}")
    assert is_right(frame.format(spellings(sign, digits, exponent)[spelling]), gold)
    for changed in ((-sign, digits, exponent), (sign, other_digits, exponent), (sign, digits, exponent + 1)):
        assert not is_right(frame.format(spellings(*changed)[spelling]), gold)

"""Made-up rows in the layouts of published reasoning sets."""

import json
from pathlib import Path

_SUM = "What is 7 + 2?", "Add 2 to 7.", "9"
# By dataset folder, for one row: a part of its question, one of its steps, and its answer.
EXPECTED = dict.fromkeys(("numina", "openr1", "openthoughts", "s1k"), _SUM)
EXPECTED |= {"aqua": ("What is 7 + 2?", "Add 2 to 7.", "B"), "svamp": ("Ann has 7 pens", "( 7.0 + 2.0 )", "9")}


def _layouts(n):
    question, thought, reply = (
        f"What is {n} + 2?",
        f"Add 2 to {n}.\n\nThat is all.",
        f"The sum is $\\boxed{{{n + 2}}}$.",
    )

    def messages(text):
        return [{"role": "user", "content": question}, {"role": "assistant", "content": text}]

    trace, worked = f"<think>\n{thought}\n</think>\n\n{reply}", f"{thought}\n{reply}"
    return {
        "AI-MO/NuminaMath-CoT": {
            "source": "cn_k12",
            "problem": question,
            "solution": worked,
            "messages": messages(worked),
        },
        "open-r1/OpenR1-Math-220k": {
            "problem": question,
            "solution": f"Answer: {n + 2}.",
            "answer": str(n + 2),
            "problem_type": "Algebra",
            "generations": [trace],
            "correctness_math_verify": [True],
            "messages": messages(trace),
        },
        "open-thoughts/OpenThoughts-114k:metadata": {
            "problem": question,
            "deepseek_reasoning": thought,
            "deepseek_solution": reply if n % 4 else "```python\nprint(1)\n```",
            "ground_truth_solution": worked if n % 4 else None,
            "domain": "math" if n % 4 else "code",
            "test_cases": None,
        },
        "simplescaling/s1K": {
            "solution": str(n + 2),
            "question": question,
            "cot_type": "math",
            "cot": None,
            "thinking_trajectories": [thought],
            "attempt": reply,
        },
        "HuggingFaceH4/MATH-500": {"problem": question, "solution": worked, "answer": str(n + 2), "level": 1},
        "deepmind/aqua_rat:raw": {
            "question": question,
            "options": [f"{letter}){n + 1 + at}" for at, letter in enumerate("ABCDE")],
            "rationale": f"{thought}\nAnswer: B",
            "correct": "B",
        },
        "ChilleD/SVAMP": {
            "ID": f"chal-{n}",
            "Body": f"Ann has {n} pens. She gets 2 more",
            "Question": "How many pens has she?",
            "Equation": f"( {n}.0 + 2.0 )",
            "Answer": n + 2.0,
            "Type": "Addition",
        },
    }


def write_reasoning_sets():
    """By Hub id, the folder that stands for it."""
    folders = {name: Path(f"set{index}") for index, name in enumerate(_layouts(0))}
    for name, folder in folders.items():
        folder.mkdir()
        for split, numbers in (("train", range(20)), ("test", range(20, 24))):
            (folder / f"{split}.jsonl").write_text("".join(json.dumps(_layouts(n)[name]) + "\n" for n in numbers))
    return {name: str(folder) for name, folder in folders.items()}

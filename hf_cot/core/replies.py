"""Where a model's reply starts, after its thinking, and where its turn ends."""

import re
from dataclasses import dataclass
from functools import cached_property

SPECIAL_TOKEN = re.compile(r"<[|\uff5c][^<>\s]{1,60}[|\uff5c]>|</?s>|<(?:pad|unk|bos|eos|end_of_turn|turn\|)>")
# What stands in an instruction where the answer will be, as in `#### <answer>` or `The answer is: [your answer]`.
BLANK = re.compile(
    r"(?:<[A-Za-z _]{2,40}>(?![^<]*</)|[\[{(][a-z _]{0,30}(?:answer|number|value|result)[a-z _]{0,30}[\]})]"
    r"|\.\.\.|…|___+)(?![ *]*[-$\\]?\d)"
)
QUESTION_LABEL = re.compile(r"(?<=\n)[*\[]*(?:Question|Q|Problem|(?P<speaker>Human|User))\**[\]:](?P<line>[^\n]*)")

_QUOTES = "`\"'“”"
_PADDING = re.compile(r"(?:\s|</?s>|<(?:pad|bos|eos)>|<\|(?:endoftext|end_of_text|begin_of_text|eot_id)\|>)*+")
_OPENING = re.compile(rf"(?:\s|{SPECIAL_TOKEN.pattern})*+")
# Some models put their solution or their answer between tokens such as <|begin_of_box|>.
_PART_START = re.compile(r"<\|begin_of_(?!text)\w+\|>")
_PART_EDGE = re.compile(r"<\|(?:begin|end)_of_\w+\|>")
_END_OF_TURN = re.compile(
    r"(?:^|\n) ?(?:### Instruction|Below is an instruction|You are an AI assistant)"
    r"|<\|(?:endoftext|end_of_text|im_end|eot_id|return)\|>|<\uff5cend▁of▁sentence\uff5c>|</s>|<(?:eos|end_of_turn|turn\|)>"
)


def _any_of(markers: tuple[str, ...]) -> str:
    return "|".join(map(re.escape, sorted(markers, key=len, reverse=True)))


def is_quoted(text: str, start: int, end: int) -> bool:
    return 0 < start < end < len(text) and text[start - 1] in _QUOTES and text[end] in _QUOTES


@dataclass(frozen=True)
class Thinking:
    """The texts that open a model's thinking, and those after which it replies."""

    openers: tuple[str, ...]
    closers: tuple[str, ...]

    @cached_property
    def _markers(self) -> re.Pattern[str]:
        return re.compile(f"(?P<closer>{_any_of(self.closers)})|{_any_of(self.openers)}")

    def is_opened_by(self, prompt: str) -> bool:
        return prompt.rstrip().endswith(self.openers)

    def reply(self, output: str, opened: bool = False) -> str:
        return self.split(output, opened)[1]

    def split(self, output: str, opened: bool = False) -> tuple[str, str]:
        """The thinking and the rest. If the prompt `opened` the thinking, all is thought until it is closed."""
        if not opened and not self._markers.search(output):
            return "", output
        start = _skipped(_PADDING, output)
        end = _END_OF_TURN.search(output, start)
        thoughts, parts, since, thinking, met = [], [], 0, opened, False
        for marker in self._markers.finditer(output, 0, end.start() if end else len(output)):
            if is_quoted(output, *marker.span()):
                continue
            if marker["closer"]:
                if thinking or not met:  # an output that only closes was opened by a prompt that we were not shown
                    thoughts.append(output[since : marker.start()])
                    since, thinking, met = marker.end(), False, True
            elif not thinking and not output[max(0, marker.start() - 2) : marker.start()].strip(" ").isalpha():
                parts.append(output[since : marker.start()])
                since, thinking, met = marker.end(), True, True
        (thoughts if thinking else parts).append(output[since:])
        return "\n".join(thoughts), "".join(parts)


# For outputs that come without their model's template, and for templates that do not show their markers.
KNOWN_THINKING = Thinking(
    *zip(
        ("<think>", "</think>"),
        ("<thinking>", "</thinking>"),
        ("[THINK]", "[/THINK]"),
        ("<|channel>", "<channel|>"),
        ("<|channel>thought", "<channel|>"),
        ("<|channel|>analysis<|message|>", "<|channel|>final<|message|>"),
        ("<|channel|>commentary", "assistantfinal"),  # the closer as it decodes without special tokens
        ("<|begin_of_thought|>", "<|end_of_thought|>"),
        ("<|START_THINKING|>", "<|END_THINKING|>"),
        ("<seed:think>", "</seed:think>"),
        ("◁think▷", "◁/think▷"),
        strict=True,
    )
)


def _skipped(pattern: re.Pattern[str], text: str) -> int:
    found = pattern.match(text)
    return found.end() if found else 0


def own_turn(output: str) -> tuple[str, bool]:
    """The reply up to the end of the model's turn, and whether the output reaches that end."""
    reply = _PART_START.sub(" ", KNOWN_THINKING.reply(output))
    start = _skipped(_OPENING, reply)
    ends = [end.start() for end in (_END_OF_TURN.search(reply), SPECIAL_TOKEN.search(reply, start)) if end]
    return reply[start : min(ends, default=None)], bool(ends)


def split_thinking(text: str) -> tuple[str, str]:
    """A dataset's reasoning and its reply, without their tags. Thinking that is never closed has no reply."""
    thinking, reply = KNOWN_THINKING.split(text)
    return thinking.strip(), _PART_EDGE.sub(" ", reply).strip()

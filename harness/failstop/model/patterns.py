"""Regular expressions that are searched in one line of output at a time."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from re import _constants as opcodes  # type: ignore[attr-defined]
from re import _parser  # type: ignore[attr-defined]
from typing import Any

from failstop.model.errors import UsageError

MAX_PATTERN_LENGTH = 10_000

type Patterns = str | Sequence[str] | None

_REPEAT_OPCODES = (opcodes.MAX_REPEAT, opcodes.MIN_REPEAT, opcodes.POSSESSIVE_REPEAT)
_START_ANCHORS = (opcodes.AT_BEGINNING, opcodes.AT_BEGINNING_STRING)
_END_ANCHORS = (opcodes.AT_END, opcodes.AT_END_STRING)
_IMPOSSIBLE_IN_LINE = re.compile(r"[\n\r\0]|\x1b\[")


@dataclass(frozen=True)
class RequiredText:
    """Substrings of every match: all of the `parts` are required, or with `any_part` at least one."""

    parts: tuple[str | RequiredText, ...]
    any_part: bool = False


def list_patterns(patterns: Patterns) -> tuple[str, ...]:
    return (patterns,) if isinstance(patterns, str) else tuple(patterns or ())


def check_patterns(name: str, patterns: Patterns) -> None:
    for pattern in list_patterns(patterns):
        if error := _find_pattern_error(pattern):
            raise UsageError(f"{name} {error}".replace("\n", r"\n"))


def find_required_text(pattern: str) -> RequiredText:
    """Return the substrings that every match of `pattern` contains.

    The standard library has no public parser for regular expressions, so this uses its private one.
    """
    parsed = _parser.parse(pattern)
    return RequiredText(()) if parsed.state.flags & re.IGNORECASE else _analyse_sequence(parsed)


def _find_pattern_error(pattern: str) -> str | None:
    if len(pattern) > MAX_PATTERN_LENGTH:
        return f"has {len(pattern)} characters; the limit is {MAX_PATTERN_LENGTH}"
    try:
        compiled, parsed = re.compile(pattern), _parser.parse(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        return f"is not a regular expression ({error}); for the literal text, use '{re.escape(pattern)}'"
    if parsed.getwidth()[0] == 0 and compiled.search("") and compiled.search("\0"):
        return f"'{pattern}' matches every line; remove the empty alternative or the '*'"
    if any(map(_IMPOSSIBLE_IN_LINE.search, _list_substrings(_analyse_sequence(parsed)))):
        return "needs a line break, NUL or colour code, but patterns see one line at a time without them"
    if not _can_match(parsed):
        return f"'{pattern}' can never match one line; escape a literal ^ or $ with a backslash"
    return None


def _analyse_sequence(sequence: Any) -> RequiredText:
    parts: list[str | RequiredText] = [""]
    for opcode, argument in sequence:
        if opcode is opcodes.LITERAL:
            parts[-1] = f"{parts[-1]}{chr(argument)}"
            continue
        if opcode is opcodes.BRANCH:
            parts.append(RequiredText(tuple(map(_analyse_sequence, argument[1])), any_part=True))
        elif opcode is opcodes.SUBPATTERN and not argument[1] & re.IGNORECASE:
            parts.append(_analyse_sequence(argument[3]))
        elif opcode in _REPEAT_OPCODES and argument[0] > 0:
            parts.append(_analyse_sequence(argument[2]))
        parts.append("")
    return RequiredText(tuple(sorted(filter(None, parts), key=_get_selectivity, reverse=True)))


def _get_selectivity(required: str | RequiredText) -> int:
    """Return the length of the shortest substring that a search for `required` has to look for."""
    if isinstance(required, str):
        return len(required)
    lengths = map(_get_selectivity, required.parts)
    return min(lengths) if required.any_part else max(lengths, default=0)


def _list_substrings(required: RequiredText) -> Iterator[str]:
    """Yield the substrings of `required`, omitting a set of alternatives if any of them can occur within a line."""
    groups = [[part] if isinstance(part, str) else list(_list_substrings(part)) for part in required.parts]
    if not required.any_part or all(any(map(_IMPOSSIBLE_IN_LINE.search, group)) for group in groups):
        yield from (substring for group in groups for substring in group)


def _can_match(sequence: Any) -> bool:
    for index, (opcode, argument) in enumerate(sequence):
        if opcode is opcodes.FAILURE:
            return False
        if opcode is opcodes.AT and argument in _START_ANCHORS and sequence[:index].getwidth()[0]:
            return False
        if opcode is opcodes.AT and argument in _END_ANCHORS and sequence[index + 1 :].getwidth()[0]:
            return False
        if opcode is opcodes.IN and all(kind is opcodes.LITERAL and chr(code) in "\r\n" for kind, code in argument):
            return False
        if opcode is opcodes.SUBPATTERN and not _can_match(argument[3]):
            return False
        if opcode is opcodes.BRANCH and not any(map(_can_match, argument[1])):
            return False
        if opcode in _REPEAT_OPCODES and argument[0] > 0 and not _can_match(argument[2]):
            return False
    return True

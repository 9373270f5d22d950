"""A part of a run's evidence, which both the terminal and the page show."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Section:
    title: str
    lines: list[str]
    uncollapsed_lines: list[str] | None = None  # the same content with every frame, if it has stacks


def indent_lines(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def limit_lines(lines: list[str], max_count: int) -> list[str]:
    """Return `lines`, with a count in place of the middle ones if there are more than `max_count`."""
    if len(lines) <= max_count + 1:
        return lines
    head_count = max_count // 2
    return [*lines[:head_count], f"... {len(lines) - max_count} more lines", *lines[head_count - max_count :]]

"""A frame of a stack or a traceback."""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath

from msgspec import Struct

# A file in bin/ with no extension is the entry point of a package, such as torchrun.
_LIBRARY_FILE = re.compile(
    r"/(site|dist)-packages/|/lib(64)?/python\d|/bin/[^/.]+$|^<frozen |^<string>$|/failstop/probe/"
)
_WRAPPER_FUNCTION = re.compile(
    r"<locals>|^<|(^|\.)(_?wrap\w*|inner|decorate_context|__(call|enter|exit|next|iter)__|_(wrapped_)?call_impl)$"
)


class Frame(Struct, frozen=True, omit_defaults=True):
    function: str
    file: str
    line: int
    source: str = ""  # the line without its strings; only the innermost frame of the job's own code has it

    def __str__(self) -> str:
        return f"{self.function} ({self.file}:{self.line})" if self.line else f"{self.function} ({self.file})"

    @property
    def is_user_code(self) -> bool:
        """Whether it is in the job's own code rather than in a library."""
        return not _LIBRARY_FILE.search(self.file)

    @property
    def is_probe_code(self) -> bool:
        return "/failstop/probe/" in self.file

    @property
    def is_wrapper(self) -> bool:
        """Whether its function is a decorator or the like, whose name does not say what it does."""
        return bool(_WRAPPER_FUNCTION.search(self.function))

    @property
    def short_function(self) -> str:
        """The function's name without its class, which only Python 3.11 and later report."""
        return self.function.rpartition(".")[2]

    @property
    def location(self) -> str:
        return f"{PurePosixPath(self.file).name}:{self.line}"


type Stack = tuple[Frame, ...]  # innermost first


def find_user_frame(stack: Iterable[Frame]) -> Frame | None:
    """Return the innermost frame of the job's own code."""
    return next((frame for frame in stack if frame.is_user_code), None)


def split_stack(stack: Stack) -> tuple[Stack, Frame | None]:
    """Return the library frames that the job's own code has called, and the frame that called them."""
    user_frame = find_user_frame(stack)
    return (stack[: stack.index(user_frame)] if user_frame else stack), user_frame

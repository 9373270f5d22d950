"""Prepares a stack for the record."""

import linecache
import os
import re
from copy import replace

from failstop.model.frames import Stack, find_user_frame
from failstop.model.redaction import Redactor

_MAX_SOURCE_LENGTH = 160
_LITERAL_OR_COMMENT = re.compile(r"""(?P<quote>["'])(?:\\.|(?!(?P=quote)).)*+(?P=quote)?|#.*""")


def annotate_stack(stack: Stack, pid: int, redactor: Redactor) -> Stack:
    """Remove the probe's frames, and add its line of source to the innermost frame of the job's own code."""
    stack = tuple(frame for frame in stack if not frame.is_probe_code)
    if not (user_frame := find_user_frame(stack)):
        return stack
    path = os.path.join(f"/proc/{pid}/cwd", user_frame.file)  # before Python 3.9, the path of a script is relative
    if not os.path.isfile(path):  # a script may also be read from a pipe or a terminal
        return stack
    linecache.checkcache(path)
    line = _LITERAL_OR_COMMENT.sub(_elide_match, linecache.getline(path, user_frame.line)).strip()
    annotated_frame = replace(user_frame, source=redactor.redact_text(line)[:_MAX_SOURCE_LENGTH])
    return tuple(annotated_frame if frame is user_frame else frame for frame in stack)


def _elide_match(match: re.Match[str]) -> str:
    """A string or a comment may contain a secret that is in no variable, so that the redactor does not know it."""
    return '"..."' if match["quote"] else ""

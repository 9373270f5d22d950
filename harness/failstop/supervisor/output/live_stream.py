"""Converts one stream of the job to lines that are safe for a terminal and for a CI log."""

import codecs
import re

from failstop.model.redaction import Redactor
from failstop.model.text import disable_inline_ci_commands, strip_control_characters
from failstop.supervisor.output.line_pipe import MAX_LINE_BYTES
from failstop.supervisor.output.log_writer import find_unfinished_secret

_PARTIAL_LINE_TIMEOUT_S = 0.5
_MAX_PREFIX_BYTES = 96
_MAX_LINE_LENGTH = (MAX_LINE_BYTES - _MAX_PREFIX_BYTES) // 4  # a character has up to 4 bytes in UTF-8
_CARRIAGE_RETURNS = re.compile(r"\r+\n?")  # a progress bar's update becomes a line


class LiveStream:
    def __init__(self, prefix: str, redactor: Redactor) -> None:
        self._prefix, self._redactor = prefix, redactor
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._secret_prefix = b""  # possibly the start of a secret, so it waits for the data that follows
        self._partial_line = ""
        self._partial_line_start_s = 0.0

    def format_data(self, data: bytes, now_s: float) -> bytes:
        """Return the lines that `data` completes."""
        redacted = self._redactor.redact_bytes(self._secret_prefix + data)
        cut_index = find_unfinished_secret(redacted, self._redactor)
        self._secret_prefix = redacted[cut_index:]
        text = self._partial_line + self._decoder.decode(redacted[:cut_index])
        # A final carriage return stays in the partial line, because a line feed may follow it.
        end = max(text.rfind("\n"), text.rfind("\r", 0, -1)) + 1
        if len(text) - end > _MAX_LINE_LENGTH:
            end = len(text)
        if end or not self._partial_line:
            self._partial_line_start_s = now_s
        self._partial_line = text[end:]
        return self._format_lines(text[:end])

    def format_expired_line(self, now_s: float) -> bytes:
        """Return the unterminated line, if it has waited for `_PARTIAL_LINE_TIMEOUT_S`."""
        if now_s - self._partial_line_start_s < _PARTIAL_LINE_TIMEOUT_S:
            return b""
        text, self._partial_line = self._partial_line, ""
        return self._format_lines(text)

    def format_remainder(self) -> bytes:
        return self._format_lines(self._partial_line + self._decoder.decode(self._secret_prefix, final=True))

    def _format_lines(self, text: str) -> bytes:
        if not text:
            return b""
        text = strip_control_characters(_CARRIAGE_RETURNS.sub("\n", text))
        text = self._redactor.redact_text(text)  # again, because an escape sequence may have split a secret
        lines = disable_inline_ci_commands(text).removesuffix("\n").split("\n")
        if max(map(len, lines)) > _MAX_LINE_LENGTH:
            lines = [part for line in lines for part in _wrap_line(line)]
        return (self._prefix + f"\n{self._prefix}".join(lines) + "\n").encode()


def _wrap_line(line: str) -> list[str]:
    return [line[start : start + _MAX_LINE_LENGTH] for start in range(0, len(line) or 1, _MAX_LINE_LENGTH)]

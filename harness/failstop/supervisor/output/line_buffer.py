"""Converts chunks of bytes to blocks of complete lines, in bounded memory."""

import codecs

from failstop.model.text import ESCAPE_SEQUENCE

MAX_LINE_LENGTH = 1 << 16  # a longer line is returned in chunks
CHUNK_OVERLAP_LENGTH = 1 << 12  # the number of characters that consecutive chunks share


class LineBuffer:
    def __init__(self) -> None:
        self.partial_line = ""
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._after_carriage_return = False

    def complete_lines(self, data: bytes, final: bool) -> str | None:
        """Return the lines that `data` completes, without the last line break, or None if it completes none."""
        text = self.partial_line + self._decode(data, final)
        block, newline, self.partial_line = text.rpartition("\n")
        if final and self.partial_line:
            block, self.partial_line = text, ""
        elif len(self.partial_line) > MAX_LINE_LENGTH:
            block, self.partial_line = text, self.partial_line[-CHUNK_OVERLAP_LENGTH:]
        return block if newline or block else None

    def _decode(self, data: bytes, final: bool) -> str:
        text = self._decoder.decode(data, final)
        if text:
            continues_line_break, self._after_carriage_return = self._after_carriage_return, text.endswith("\r")
            text = text.removeprefix("\n") if continues_line_break else text
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        return text


def strip_escapes(text: str) -> str:
    if "\x1b" in text:
        text = ESCAPE_SEQUENCE.sub("", text)
    return text.replace("\0", "")

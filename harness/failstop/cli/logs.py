"""--verbose: prints the log records of failstop and its supervisor processes on standard error."""

import logging
import os
import sys
from typing import override

from failstop.model.redaction import Redactor
from failstop.model.text import format_paragraph


class _RedactingFormatter(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(asctime)s.%(msecs)03d [%(process)d] %(name)s: %(message)s", "%H:%M:%S")
        self._redactor = Redactor(os.environ, sys.argv)

    @override
    def format(self, record: logging.LogRecord) -> str:
        return format_paragraph(self._redactor.redact_text(super().format(record)))


def enable_verbose_logging() -> None:
    handler, logger = logging.StreamHandler(), logging.getLogger("failstop")
    handler.setFormatter(_RedactingFormatter())
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)

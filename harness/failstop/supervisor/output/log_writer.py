"""Writes a log file of bounded size, with secrets redacted."""

import os
import re
from pathlib import Path

from failstop.model.redaction import Redactor

_TAIL_BYTES = 4096
_MAX_URL_LENGTH = 4096
_UNFINISHED_URL = re.compile(rb":(?:/|//[^/\s]*)?\Z")


class LogWriter:
    """Keeps the first and the last `cap / 2` bytes of a stream. The rest is dropped without being redacted."""

    def __init__(self, path: Path, cap: int, redactor: Redactor) -> None:
        self.size = 0
        self.error: OSError | None = None  # a write error, such as a full disk, loses the log but not the verdict
        self._path, self._half_cap, self._redactor = path, cap // 2, redactor
        self._secret_count = len(redactor.secrets)
        self._head_size = self._dropped_size = 0
        self._pending = bytearray()  # the unwritten tail; until the head is full, only a possible secret prefix
        self._tail = b""
        self._write_file(b"", "wb")

    def write(self, data: bytes) -> None:
        self.size += len(data)
        self._pending += data
        if self._head_size < self._half_cap:
            redacted = self._redactor.redact_bytes(bytes(self._pending))
            cut_index = min(find_unfinished_secret(redacted, self._redactor), self._half_cap - self._head_size)
            self._pending = bytearray(redacted[cut_index:])
            self._head_size += cut_index
            self._append(redacted[:cut_index])
        else:
            # Keep a margin, so that a secret that spans the cut made by `close` is still redacted in full.
            margin = _MAX_URL_LENGTH + 4 * max(map(len, self._redactor.secrets), default=0)
            if (excess := len(self._pending) - self._half_cap - margin) > 0:
                del self._pending[:excess]
                self._dropped_size += excess

    def close(self) -> str:
        """Write the buffered tail, and return the last `_TAIL_BYTES` bytes of the log as text."""
        retained = self._pending if not self._dropped_size else self._pending[self._find_safe_start() :]
        omitted_size = self._dropped_size + len(self._pending) - len(retained)
        redacted = self._redactor.redact_bytes(bytes(retained))
        capacity = 2 * self._half_cap - self._head_size
        if omitted_size := omitted_size + max(0, len(redacted) - capacity):
            self._append(f"\n[failstop left out {omitted_size} bytes]\n".encode())
        self._append(redacted[-capacity:])
        if len(self._redactor.secrets) > self._secret_count and not self.error:  # secrets were added meanwhile
            content = self._redactor.redact_bytes(self._path.read_bytes())
            self._write_file(content, "wb")
            self._tail = content[-_TAIL_BYTES:]
        return self._tail.decode(errors="replace")

    def _append(self, data: bytes) -> None:
        self._tail = (self._tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        if data:
            self._write_file(data, "ab")

    def _write_file(self, data: bytes, mode: str) -> None:
        if self.error:
            return
        try:
            with self._path.open(mode) as file:
                file.write(data)
        except OSError as error:
            self.error = error

    def _find_safe_start(self) -> int:
        """Return the index in `_pending` after any possible suffix of a secret whose prefix was dropped."""
        secrets = [os.fsencode(secret) for secret in self._redactor.secrets]
        suffixes = (secret[start:] for secret in secrets for start in range(1, len(secret)))
        url_end = self._pending.find(b"@", 0, _MAX_URL_LENGTH)
        return max([url_end + 1, *(len(suffix) for suffix in suffixes if self._pending.startswith(suffix))])


def find_unfinished_secret(data: bytes, redactor: Redactor) -> int:
    """Return the index of a possible secret prefix at the end of `data`, or `len(data)` if there is none."""
    url = _UNFINISHED_URL.search(data, max(0, len(data) - _MAX_URL_LENGTH))
    starts = (_find_prefix(data, os.fsencode(secret)) for secret in redactor.secrets)
    return min([url.start() if url else len(data), *starts])


def _find_prefix(data: bytes, secret: bytes) -> int:
    start = max(0, len(data) - len(secret) + 1)
    while (start := data.find(secret[:1], start)) >= 0:
        if secret.startswith(data[start:]):
            return start
        start += 1
    return len(data)

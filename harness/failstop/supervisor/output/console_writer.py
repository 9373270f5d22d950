"""Tells the user about a run in progress: its output, or that it has none. It never blocks while the job runs."""

from failstop.model.console import Console
from failstop.model.redaction import Redactor
from failstop.model.text import format_paragraph
from failstop.supervisor.output.line_pipe import LinePipe
from failstop.supervisor.output.live_stream import LiveStream

_FIRST_NOTICE_S = 10.0
_DRAIN_TIMEOUT_S = 2.0


class ConsoleWriter:
    def __init__(self, console: Console, output_directory: str, redactor: Redactor) -> None:
        self._output_directory, self._redactor = output_directory, redactor
        self._label = f"{console.run_label} " if console.run_label else ""
        self._notices = LinePipe(console.notice_descriptor)
        self._output = None if console.output_descriptor is None else LinePipe(console.output_descriptor)
        self._streams: dict[str, LiveStream] = {}
        self._now_s = self._last_output_s = 0.0
        # New output does not reset it, so a job that prints once a minute does not get a notice every minute.
        self._silence_threshold_s = _FIRST_NOTICE_S

    def write_output(self, stream_name: str, data: bytes) -> None:
        self._last_output_s = self._now_s
        if not self._output:
            return
        if stream_name not in self._streams:
            self._streams[stream_name] = LiveStream(f"{self._label}{stream_name} | ", self._redactor)
        self._output.write_lines(self._streams[stream_name].format_data(data, self._now_s))

    def advance_time(self, now_s: float, has_deadline: bool) -> None:
        """`now_s` is the time since the launch. `has_deadline` is whether an active timeout would end the run."""
        self._now_s = now_s
        if self._output:
            self._output.write_lines(b"".join(stream.format_expired_line(now_s) for stream in self._streams.values()))
        silence_s = now_s - self._last_output_s
        if silence_s >= self._silence_threshold_s and not has_deadline:
            self._silence_threshold_s = 2 * silence_s
            self._report_silence(silence_s)

    def close(self) -> None:
        """Call it only after the verdict, because it waits up to `_DRAIN_TIMEOUT_S` for the terminal."""
        if not self._output:
            return
        self._output.write_lines(b"".join(stream.format_remainder() for stream in self._streams.values()))
        self._output.drain_queue(_DRAIN_TIMEOUT_S)
        if line_count := self._output.dropped_line_count:
            self._write_notice(f"--show-output dropped {line_count} lines, because standard output was read too slowly")

    def _report_silence(self, silence_s: float) -> None:
        option_hint = "" if self._output else " --show-output prints the job's output live."
        self._write_notice(
            f"the job has printed nothing for {silence_s:.0f} s, and no limit is set (--timeout, --stall)."
            f"\nCtrl-C ends the run, and prints the stacks and the root cause.{option_hint}"
        )

    def _write_notice(self, message: str) -> None:
        text = self._redactor.redact_text(f"failstop: {self._label}{message}\nlogs: {self._output_directory}")
        self._notices.write_lines(f"{format_paragraph(text)}\n".encode(errors="replace"))

"""How a supervisor reaches the user's terminal while the job runs."""

from msgspec import Struct


class Console(Struct, frozen=True, kw_only=True):
    """The descriptors are the non-blocking write ends of pipes, which every supervisor process inherits."""

    notice_descriptor: int
    output_descriptor: int | None = None  # None unless --show-output is given
    run_label: str = ""  # such as "[2]" for the second run of --repeat

    @property
    def shows_output(self) -> bool:
        return self.output_descriptor is not None

    @property
    def descriptors(self) -> list[int]:
        return [descriptor for descriptor in (self.notice_descriptor, self.output_descriptor) if descriptor is not None]

"""The device and backend of a job, and the runtime that it is expected to use."""

from msgspec import Struct

from failstop.model.errors import UsageError

_DEFAULT_BACKENDS = {"cpu": "gloo", "cuda": "nccl", "xpu": "xccl", "hpu": "hccl", "npu": "hccl"}


class Hardware(Struct, frozen=True, order=True):
    """A device type and a collective backend, by torch's names for them."""

    device: str = "cpu"
    backend: str = "gloo"

    @classmethod
    def from_options(cls, device: str | None, backend: str | None) -> Hardware | None:
        """Either argument implies the other if _DEFAULT_BACKENDS pairs them."""
        if not (device or backend):
            return None
        device, backend = (device or "").lower(), (backend or "").lower()
        device = device or next((name for name, usual in _DEFAULT_BACKENDS.items() if usual == backend), "")
        backend = backend or _DEFAULT_BACKENDS.get(device, "")
        if not (device.isidentifier() and backend.isidentifier()):
            raise UsageError("give a type of device, with no index, and its backend: --device cuda --backend nccl")
        return cls(device, backend)

    @property
    def env(self) -> dict[str, str]:
        return {"FAILSTOP_DEVICE": self.device, "FAILSTOP_BACKEND": self.backend}

    def __str__(self) -> str:
        return f"{self.device.upper()}, {self.backend}"


class ExpectedRuntime(Struct, frozen=True):
    """The hardware and import paths that a run must use. A run that uses others is an error."""

    hardware: Hardware | None = None
    origins: dict[str, str] = {}  # modules, and the directories that they must be imported from
    required: tuple[str, ...] = ()  # the job must import at least one of these

"""Detects the start of each checkpoint save."""

import _thread
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from failstop.probe import failstop_hooks as hooks
else:
    import failstop_hooks as hooks

_DISTRIBUTED_MODULE = "torch.distributed.checkpoint.state_dict_saver"
_SAVE_FUNCTIONS = {
    "torch.serialization": ("save",),
    _DISTRIBUTED_MODULE: ("save", "async_save", "save_state_dict"),
    "paddle.framework.io": ("save",),
    "safetensors.flax": ("save_file",),
    "safetensors.numpy": ("save_file",),
    "safetensors.paddle": ("save_file",),
    "safetensors.tensorflow": ("save_file",),
    "safetensors.torch": ("save_file",),
}
# These modules call a save function to pickle a tensor, to fill a cache, or in a thread of a distributed save.
_INTERNAL_CALLERS = ("torch.storage", "torch.distributed.", "torch._")


class SaveWatcher:
    def __init__(self, count_save: "Callable[[], None]", is_enabled: "Callable[[], bool]") -> None:
        self._count_save, self._is_enabled = count_save, is_enabled
        self._saving_threads: set[int] = set()
        self._has_saved_asynchronously = False

    def install_hooks(self) -> None:
        for module_name in _SAVE_FUNCTIONS:
            hooks.call_after_import(module_name, self._wrap_module)

    def _wrap_module(self, module: "Any") -> None:
        for name in _SAVE_FUNCTIONS[module.__name__]:
            if self._is_enabled() and hasattr(module, name):
                self._wrap_function(module, name)

    def _wrap_function(self, module: "Any", name: str) -> None:
        original = getattr(module, name)

        def save(*arguments: "Any", **keywords: "Any") -> "Any":
            thread_id, caller = _thread.get_ident(), sys._getframe().f_back
            caller_name = str(caller.f_globals.get("__name__")) if caller else ""
            if thread_id in self._saving_threads or self._is_internal_call(module.__name__, caller_name):
                return original(*arguments, **keywords)
            self._has_saved_asynchronously |= name == "async_save"
            self._count_save()
            self._saving_threads.add(thread_id)
            try:
                return original(*arguments, **keywords)
            finally:
                self._saving_threads.discard(thread_id)

        hooks.patch_function(module, name, save)

    def _is_internal_call(self, module_name: str, caller_name: str) -> bool:
        if module_name == _DISTRIBUTED_MODULE and caller_name == "concurrent.futures.thread":
            return self._has_saved_asynchronously  # older versions of async_save submit `save` itself to an executor
        return caller_name.startswith(_INTERNAL_CALLERS)

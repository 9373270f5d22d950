"""Patches a module when the job imports it, without importing the module itself."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class ImportHook:
    """A sys.meta_path finder that delegates to the later finders, and runs callbacks around selected imports."""

    def __init__(self) -> None:
        self.before: dict[str, Callable[[], None]] = {}
        self.after: dict[str, Callable[[Any], None]] = {}

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name not in self.before and name not in self.after:
            return None
        later_finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in later_finders if hasattr(finder, "find_spec"))
        spec: Any = next(filter(None, specs), None)
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader, self.before.get(name), self.after.get(name))
        return spec


class _Loader:
    def __init__(
        self, loader: "Any", before: "Callable[[], None] | None", after: "Callable[[Any], None] | None"
    ) -> None:
        self._wrapped_loader, self._before, self._after = loader, before, after

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._wrapped_loader, name)

    def create_module(self, spec: "Any") -> "Any":
        if self._before:
            self._before()
        return self._wrapped_loader.create_module(spec)

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self._wrapped_loader
        self._wrapped_loader.exec_module(module)
        if self._after:
            self._after(module)


_import_hook = ImportHook()


def call_before_import(name: str, callback: "Callable[[], None]") -> None:
    _install_import_hook().before[name] = callback


def call_after_import(name: str, callback: "Callable[[Any], None]") -> None:
    """Call `callback` with the module `name`: now if it is loaded, and otherwise after the job has imported it."""
    if name in sys.modules:
        callback(sys.modules[name])
        return
    earlier_callback = _install_import_hook().after.get(name)

    def call_in_order(module: "Any") -> None:
        if earlier_callback:
            earlier_callback(module)
        callback(module)

    _import_hook.after[name] = call_in_order


def _install_import_hook() -> ImportHook:
    if _import_hook not in sys.meta_path:
        sys.meta_path.insert(0, _import_hook)
    return _import_hook


def hook_module_function(module_name: str, name: str, action: "Callable[[dict[str, Any]], None]") -> None:
    """Add a pre-call hook to the function `name` of a module, whenever the job imports that module."""
    call_after_import(module_name, lambda module: add_pre_call_hook(module, name, action))


def add_pre_call_hook(owner: "Any", name: str, action: "Callable[[dict[str, Any]], None]") -> None:
    """Patch `owner.name` to call `action` with a dictionary of its arguments, by name, before each call."""
    if not hasattr(owner, name):
        return
    original = unwrapped = getattr(owner, name)
    while hasattr(unwrapped, "__wrapped__"):
        unwrapped = unwrapped.__wrapped__
    code = getattr(unwrapped, "__code__", None)  # a built-in function has none
    parameter_names = code.co_varnames[: code.co_argcount] if code else ()

    def call_with_action(*arguments: "Any", **keywords: "Any") -> "Any":
        action(dict(zip(parameter_names, arguments), **keywords))
        return original(*arguments, **keywords)

    patch_function(owner, name, call_with_action)


def add_builtin_hook(module: "Any", name: str, action: "Callable[..., None]") -> None:
    """Patch the built-in function `module.name` to call `action` with the same arguments before each call."""
    setattr(module, name, _HookedBuiltin(module.__name__, getattr(module, name), action))


class _HookedBuiltin:
    """Not a function, because a built-in function does not become a method as an attribute of a class."""

    def __init__(self, module_name: str, function: "Any", action: "Callable[..., None]") -> None:
        self.__module__, self.__doc__, self.__wrapped__, self._action = module_name, function.__doc__, function, action
        self.__name__ = self.__qualname__ = function.__name__

    def __call__(self, *arguments: "Any", **keywords: "Any") -> "Any":
        self._action(*arguments)
        return self.__wrapped__(*arguments, **keywords)

    def __reduce__(self) -> str:
        return str(self.__name__)


def patch_function(owner: "Any", name: str, wrapper: "Callable[..., Any]") -> None:
    """Like functools.wraps, which the probe must not import before the job does."""
    original = getattr(owner, name)
    for attribute in ("__module__", "__name__", "__qualname__", "__doc__"):
        if hasattr(original, attribute):
            setattr(wrapper, attribute, getattr(original, attribute))
    wrapper.__dict__.update(getattr(original, "__dict__", {}), __wrapped__=original)
    setattr(owner, name, wrapper)

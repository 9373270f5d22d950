"""Builds the exception of the fault `raise`. Its module is imported only at the fault."""

import builtins
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def build_exception(argument: str) -> BaseException:
    """`argument` is "TYPE MESSAGE". Raise ValueError if there is no such exception."""
    type_name, _, message = argument.partition(" ")
    try:
        exception_type = _resolve_name(type_name)
    except Exception as error:
        raise ValueError(f"type={type_name} could not be resolved: {type(error).__name__}: {error}") from None
    if not (isinstance(exception_type, type) and issubclass(exception_type, BaseException)):
        raise ValueError(f"type={type_name} is not an exception class")
    try:
        exception = exception_type(message)
        text = str(exception)
    except Exception as error:
        reason = f"{type(error).__name__}: {error}"
        raise ValueError(f"type={type_name} could not be built from one message: {reason}") from None
    if message not in text:  # so the job could not report the cause, however correct it is
        raise ValueError(f"type={type_name} does not keep the message that it is built from")
    return exception


def _resolve_name(name: str) -> "Any":
    if "." not in name:
        return getattr(builtins, name)
    path, *attributes = name.split(".")
    owner = __import__(path)
    for attribute in attributes:
        path += f".{attribute}"
        if not hasattr(owner, attribute) and hasattr(owner, "__path__"):  # a package may have such a module
            __import__(path)
            owner = sys.modules[path]
        else:
            owner = getattr(owner, attribute)
    return owner

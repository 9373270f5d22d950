"""Python imports this at start-up when failstop prepends its directory to PYTHONPATH."""

import os
import sys


def _allow_tracer(pid: int) -> None:
    """Yama lets py-spy read only the processes that ask for it, and a fork has to ask again."""
    loaded = set(sys.modules)
    import ctypes

    prctl, tracer = ctypes.CDLL(None).prctl, ctypes.c_ulong(pid)
    for name in set(sys.modules) - loaded:
        del sys.modules[name]

    def allow() -> None:
        prctl(0x59616D61, tracer, 0, 0, 0)  # PR_SET_PTRACER

    allow()
    if sys.version_info[:2] != (3, 6):
        os.register_at_fork(after_in_child=allow)


def _load_probe() -> None:
    startup_directory = os.path.dirname(os.path.abspath(__file__))
    path = [entry for entry in sys.path if entry != startup_directory]
    sys.path[:] = [os.path.dirname(startup_directory), *path]
    preload = os.environ.pop("FAILSTOP_PRELOAD", None)  # what the job itself starts, starts cold
    try:
        if preload:
            __import__("failstop_warm")
        if "FAILSTOP_TRACER" in os.environ:
            _allow_tracer(int(os.environ["FAILSTOP_TRACER"]))
        if "FAILSTOP_UNBUFFERED" in os.environ:
            __import__("failstop_streams").install_hooks()
        if "FAILSTOP_ANNOUNCE" in os.environ:
            __import__("failstop_probe").announce_start()
        __import__("failstop_identity").identity.install_hooks()
        __import__("failstop_exceptions").reporter.install_hooks()
        __import__("failstop_signals").install_hooks()
        __import__("failstop_snapshot").server.install_hooks()
        if "FAILSTOP_USAGE" in os.environ:
            __import__("failstop_usage").install_hooks(os.environ["FAILSTOP_USAGE"].split())
        if "FAILSTOP_INJECT" in os.environ:
            agent = __import__("failstop_inject").agent
            agent.install_hooks()
            if not preload:  # or else each fork has its own configuration
                agent.configure(os.environ["FAILSTOP_INJECT"])
    except (ImportError, OSError, ValueError):
        pass  # no ctypes, another user's process or a subinterpreter; the supervisor reports what it then misses
    finally:
        sys.path[:] = path

    own_module = sys.modules.pop(__name__)
    try:
        __import__(__name__)  # the job's own, which this module has shadowed
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, own_module)
        if preload:
            sys.modules["failstop_warm"].serve_forks(preload)


_load_probe()

"""A fork server: pauses an interpreter at the end of start-up, preloads modules, and forks it for each run.

Each fork resumes the start-up, so Python itself runs the job's script and shuts down normally.
"""

import _socket
import atexit
import gc
import marshal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from failstop.probe import failstop_heap as heap
    from failstop.probe import failstop_probe as probe
else:
    import failstop_heap as heap
    import failstop_probe as probe


def serve_forks(config: str) -> None:
    """Run the fork server. `config` is "DESCRIPTOR MODULE...". This function returns only in a forked child."""
    descriptor, *modules = config.split()
    connection = _socket.socket(fileno=int(descriptor))
    os.set_inheritable(connection.fileno(), False)
    try:
        _preload_modules(modules)
        _fork_on_request(connection)
    except BaseException as error:  # otherwise Python would print the error and run the job
        try:
            connection.send(f"{type(error).__name__}: {error}".encode(errors="replace")[:2000])
        finally:
            os._exit(1)


def _fork_on_request(connection: _socket.socket) -> None:
    """Double-fork for each request on `connection`, and return in the grandchild.

    When the intermediate process exits, the grandchild is reparented to the supervisor, the nearest subreaper.
    """
    directory = os.getcwd()  # saved as a path, because the supervisor may recreate the directory
    while True:
        connection.send(probe.READY)
        request, ancillary_data, _, _ = connection.recvmsg(1 << 16, _socket.CMSG_SPACE(12))
        if not request:
            os._exit(0)
        handshake_fd, *stream_fds = memoryview(ancillary_data[0][2]).cast("i").tolist()
        intermediate_pid = os.fork()
        if not intermediate_pid:
            if os.fork():
                os._exit(0)
            connection.close()
            arguments, variables = marshal.loads(request)
            _prepare_child(directory, arguments, variables, stream_fds)
            _wait_for_start(handshake_fd)
            return
        for descriptor in (handshake_fd, *stream_fds):
            os.close(descriptor)
        os.waitpid(intermediate_pid, 0)


def _preload_modules(modules: "list[str]") -> None:
    if sys.version_info[:2] < (3, 8):
        raise RuntimeError("preloading needs Python 3.8 or later")
    # Python adds the script's directory to sys.path only after start-up, and a module there may shadow another.
    script = sys.argv[0]
    directory = {"-c": "", "-m": os.getcwd()}.get(script, os.path.dirname(os.path.realpath(script)))
    added_paths = [] if getattr(sys.flags, "safe_path", False) else [directory]
    sys.path[:0] = added_paths
    atexit.register(_unfreeze_for_destructors)  # registered first, so that these handlers run last
    atexit.register(heap.turn_off_fast_bins)
    for module in modules:
        __import__(module)
    for entry in added_paths:
        sys.path.remove(entry)
    unforkable = _find_unforkable_state()
    if unforkable:
        raise RuntimeError(f"the import started {unforkable}, which a fork would not have")
    sys.stdout.flush()
    sys.stderr.flush()
    # Keep all modules alive: Python clears only live modules at exit, and a frozen dead one would keep its globals.
    retained: list[object] = list(sys.modules.values())
    # Code objects reference no job state, so never freeing them has no observable effect.
    retained += [function.__code__ for function in gc.get_objects() if type(function) is type(serve_forks)]
    retained.append(retained)
    gc.freeze()  # otherwise the final garbage collections of each fork would copy every page


def _unfreeze_for_destructors() -> None:
    """Unfreeze the garbage collector if any object of the job has a destructor.

    A frozen cycle keeps the objects that it references alive, which is observable only through a destructor.
    """
    if any(hasattr(object_type, "__del__") for object_type in set(map(type, gc.get_objects()))):
        gc.unfreeze()


def _find_unforkable_state() -> "str | None":
    if len(sys._current_frames()) > 1:
        return "a thread"
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return None
    return "a process"


def _prepare_child(
    directory: str, arguments: "tuple[str, ...]", variables: "dict[str, str]", stream_fds: "list[int]"
) -> None:
    heap.copy_private_pages()
    os.setsid()
    for descriptor, stream_fd in enumerate(stream_fds, 1):
        os.dup2(stream_fd, descriptor)
        os.close(stream_fd)
    os.chdir(directory)
    os.environ.update(variables)
    for argv in sys.argv, getattr(sys, "orig_argv", []):
        argv.extend(arguments)
    # These modules seed themselves from the system at import. The random module reseeds itself after a fork.
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.seed()


def _wait_for_start(handshake_fd: int) -> None:
    os.write(handshake_fd, b"%d" % os.getpid())
    if os.read(handshake_fd, len(probe.READY)) != probe.READY:
        os._exit(1)
    os.close(handshake_fd)
    if "FAILSTOP_INJECT" in os.environ:
        sys.modules["failstop_inject"].agent.configure(os.environ["FAILSTOP_INJECT"])

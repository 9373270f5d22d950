"""Exit statuses from the kernel's process connector, for kernels whose pidfds do not keep them (before 6.15).

The connector serves only the initial namespaces, and before Linux 6.6 only processes with CAP_NET_ADMIN.
"""

import contextlib
import errno
import os
import socket
import struct
from collections.abc import Iterator
from typing import Self

_NETLINK_CONNECTOR = 11
_CN_IDX_PROC = _CN_VAL_PROC = 1
_NLMSG_DONE = 3
_LISTEN, _IGNORE = 1, 2
_EVENT_ACKNOWLEDGEMENT, _EVENT_EXIT = 0, 0x80000000
_RECEIVE_BUFFER_BYTES = 8 << 20
_REQUEST = struct.Struct("IHHII IIIIHH I")  # nlmsghdr, cn_msg and the operation
_EVENT = struct.Struct("28x I 4x I 12x III")  # cn_msg.ack, proc_event.what and the first three words of its data


class ExitEvents:
    def __init__(self, connector: socket.socket) -> None:
        self._socket = connector

    @classmethod
    def subscribe(cls) -> Self | None:
        """Subscribe to process events. Return None if the kernel does not acknowledge the subscription."""
        with contextlib.ExitStack() as stack, contextlib.suppress(OSError):
            connector = socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK, _NETLINK_CONNECTOR)
            stack.enter_context(connector)
            connector.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _RECEIVE_BUFFER_BYTES)
            connector.bind((0, _CN_IDX_PROC))
            events, cookie = cls(connector), int.from_bytes(os.urandom(3))
            events._send_request(_LISTEN, cookie)
            # In another PID namespace the request is ignored, and other subscribers' events carry foreign pids.
            if any(event[:3] == (cookie + 1, _EVENT_ACKNOWLEDGEMENT, 0) for event in events._receive_events()):
                stack.pop_all()
                return events
        return None

    def read_exits(self) -> Iterator[tuple[int, int]]:
        """Yield the pid and wait status of each process on the machine that has exited since the last call."""
        for _, kind, thread_id, pid, wait_status in self._receive_events():
            # A thread that returns reports status 0, regardless of the eventual status of its process.
            if kind == _EVENT_EXIT and (wait_status or thread_id == pid):
                yield pid, wait_status

    def close(self) -> None:
        with self._socket, contextlib.suppress(OSError):
            self._send_request(_IGNORE, 0)  # before Linux 6.6, closing the socket does not end the subscription

    def _send_request(self, operation: int, cookie: int) -> None:
        header = (_REQUEST.size, _NLMSG_DONE, 0, 0, 0)
        self._socket.send(_REQUEST.pack(*header, _CN_IDX_PROC, _CN_VAL_PROC, 0, cookie, 4, 0, operation))

    def _receive_events(self) -> Iterator[tuple[int, ...]]:
        while True:
            try:
                yield _EVENT.unpack_from(self._socket.recv(256))
            except BlockingIOError:
                return
            except OSError as error:
                if error.errno != errno.ENOBUFS:  # events were dropped, so some statuses stay unknown
                    raise

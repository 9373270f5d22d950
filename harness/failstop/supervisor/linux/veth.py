"""Two nodes in private network namespaces, joined by a veth pair that can be made to drop packets silently."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

lazy import pyroute2

from failstop.model.plan import NODE_ADDRESSES, VETH_INTERFACE

_MAC_ADDRESSES = ("02:00:00:00:00:01", "02:00:00:00:00:02")
_UNUSED_MAC_ADDRESS = "02:00:00:00:00:ff"
_NUD_PERMANENT = 0x80


class VethPair:
    """Node 0 uses the caller's network namespace, which must already be private."""

    def __init__(self) -> None:
        self._namespace_fds = [_open_network_namespace()]
        os.unshare(os.CLONE_NEWNET)
        self._namespace_fds.append(_open_network_namespace())
        with self._open_netlink(0) as netlink:
            peer = {"ifname": VETH_INTERFACE, "address": _MAC_ADDRESSES[1], "net_ns_fd": self._namespace_fds[1]}
            netlink.link("add", kind="veth", ifname=VETH_INTERFACE, address=_MAC_ADDRESSES[0], peer=peer)
        for node, address in enumerate(NODE_ADDRESSES):
            with self._open_netlink(node) as netlink:
                netlink.addr("add", index=netlink.link_lookup(ifname=VETH_INTERFACE)[0], address=address, prefixlen=24)
                for name in ("lo", VETH_INTERFACE):
                    netlink.link("set", index=netlink.link_lookup(ifname=name)[0], state="up")

    def enter_node(self, node: int) -> None:
        os.setns(self._namespace_fds[node], os.CLONE_NEWNET)

    def cut_link(self) -> None:
        """Make each node send its packets to an unused MAC address.

        Setting the link down instead would make the kernel report an error to the job.
        """
        for node, peer in enumerate(reversed(NODE_ADDRESSES)):
            with self._open_netlink(node) as netlink:
                interface_index = netlink.link_lookup(ifname=VETH_INTERFACE)[0]
                netlink.neigh(
                    "replace", ifindex=interface_index, dst=peer, lladdr=_UNUSED_MAC_ADDRESS, state=_NUD_PERMANENT
                )

    @contextlib.contextmanager
    def _open_netlink(self, node: int) -> Iterator[Any]:
        self.enter_node(node)
        try:
            with pyroute2.IPRoute() as netlink:
                yield netlink
        except pyroute2.NetlinkError as error:
            raise OSError(f"cannot configure a veth pair between two network namespaces: {error}") from None
        finally:
            self.enter_node(0)


def _open_network_namespace() -> int:
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)

"""Network namespaces that reach the test cluster, and each other only over links made here."""

import ctypes
import os
import select
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from rig import Cluster, run

CLONE_NEWNET = 0x40000000
OWN = "/proc/thread-self/ns/net"
_libc = ctypes.CDLL(None, use_errno=True)


def _checked(result: int) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@contextmanager
def _and_back() -> Iterator[None]:
    with open(OWN, "rb") as home:
        try:
            yield
        finally:
            if os.fstat(home.fileno()).st_ino != os.stat(OWN).st_ino:
                _checked(_libc.setns(home.fileno(), CLONE_NEWNET))


def _ceph_ports(cluster: Cluster) -> set[int]:
    daemons = cluster.command("mon dump")["mons"] + cluster.command("osd dump")["osds"]
    addresses = [entry["addr"] for each in daemons for entry in each["public_addrs"]["addrvec"]]
    return {int(address.rsplit(":", 1)[1]) for address in addresses}


def _pump(inner: socket.socket, port: int) -> None:
    with inner, suppress(OSError), socket.create_connection(("127.0.0.1", port)) as outer:
        ends = {inner.fileno(): (inner, outer), outer.fileno(): (outer, inner)}
        waiting = select.poll()
        for source, _ in ends.values():
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            waiting.register(source, select.POLLIN)
        while True:
            source, sink = ends[waiting.poll()[0][0]]
            if not (data := source.recv(1 << 16)):
                return
            sink.sendall(data)


def _relay(listener: socket.socket) -> None:
    with suppress(OSError):
        while True:
            arguments = (listener.accept()[0], listener.getsockname()[1])
            threading.Thread(target=_pump, args=arguments, daemon=True).start()


class Namespace:
    """Raises PermissionError without the right to make one. It goes away with `cleanup`."""

    def __init__(self, cluster: Cluster, cleanup: ExitStack):
        with _and_back():
            _checked(_libc.unshare(CLONE_NEWNET))
            self._fd = os.open(OWN, os.O_RDONLY)
        cleanup.callback(os.close, self._fd)
        self.ip("link set lo up")
        # The cluster listens on the host's loopback, so its ports are passed through.
        for port in _ceph_ports(cluster):
            with self.entered():
                listener = cleanup.enter_context(socket.create_server(("127.0.0.1", port)))
            cleanup.callback(listener.shutdown, socket.SHUT_RDWR)
            threading.Thread(target=_relay, args=(listener,), daemon=True).start()

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Sockets and processes that this thread makes meanwhile are in the namespace."""
        with _and_back():
            _checked(_libc.setns(self._fd, CLONE_NEWNET))
            yield

    def ip(self, command: str) -> None:
        with self.entered():
            run("ip", *command.split())


class Link:
    """A cable from `near` to `far`. While it is cut, packets vanish with no error."""

    def __init__(self, near: Namespace, far: Namespace, number: int):
        self.address = f"10.9.{number}.2"
        self._far = far
        hardware = f"02:00:00:00:{number:02x}:02"
        peer = f"peer name cable address {hardware} netns /proc/{os.getpid()}/fd/{far._fd}"
        near.ip(f"link add cable{number} up type veth {peer}")
        near.ip(f"address add 10.9.{number}.1/24 dev cable{number}")
        far.ip("link set cable up")
        near.ip(f"neighbour add {self.address} lladdr {hardware} dev cable{number}")
        self.mend()

    def cut(self) -> None:
        self._far.ip(f"address del {self.address}/24 dev cable")

    def mend(self) -> None:
        self._far.ip(f"address replace {self.address}/24 dev cable")

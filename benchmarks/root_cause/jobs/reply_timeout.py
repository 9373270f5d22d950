"""A single process reaches its own timeout while it reads from a socket."""

import socket

client, server = socket.socketpair()
client.settimeout(0.5)
client.sendall(b"get weights")
print(client.recv(1024))

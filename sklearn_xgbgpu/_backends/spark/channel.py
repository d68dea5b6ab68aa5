"""Python objects over a socket, between two ends that have shown each other a secret."""

import os
import socket
import threading
from contextlib import suppress
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge
from typing import Any

import cloudpickle


class Channel:
    def __init__(self, link: socket.socket, secret: bytes, accepted: bool, timeout: float) -> None:
        """Exchange challenges. Nothing is unpickled before the other end has passed."""
        link.setblocking(True)
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self.own_address: str = link.getsockname()[0]
        self._link, self._connection = link, Connection(os.dup(link.fileno()))
        steps = deliver_challenge, answer_challenge
        impatience = threading.Timer(timeout, self.close)
        impatience.start()
        try:
            for step in steps if accepted else reversed(steps):
                step(self._connection, secret)
        except BaseException:
            self.close()
            raise
        finally:
            impatience.cancel()

    def send(self, message: Any) -> None:
        self._connection.send_bytes(cloudpickle.dumps(message))

    def receive(self) -> Any:
        return cloudpickle.loads(self.receive_pickled())

    def receive_pickled(self) -> bytes:
        return self._connection.recv_bytes()

    def close(self) -> None:
        """Hang up. A thread that is waiting in `send` or `receive` gets an error."""
        with suppress(OSError), self._link:
            self._link.shutdown(socket.SHUT_RDWR)

"""A python3-rbd process that a test drives step by step."""

import pickle
import subprocess
import sys
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from .ceph import Image, Pool, unique
from .process import Daemon, Env


class ClientError(Exception):
    """What the client raised. `errno` is positive, and None unless Ceph raised it."""

    def __init__(self, errno: int | None, message: str):
        super().__init__(message)
        self.errno = None if errno is None else abs(errno)


class Client(Daemon):
    """In the process, `rados`, `rbd` and a connected `cluster` are defined."""

    def __init__(self, env: Env):
        super().__init__([sys.executable, "-P", Path(__file__).with_name("client_process.py")], env)

    def start(self) -> None:
        self.process = subprocess.Popen(
            self.command,
            env=self._env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._output,
        )

    def send(self, code: str, **variables: object) -> None:
        """Starts `code` and does not wait. `receive` gives its outcome."""
        assert self.process.stdin
        pickle.dump((textwrap.dedent(code).strip(), variables), self.process.stdin)
        self.process.stdin.flush()

    def receive(self) -> Any:
        __tracebackhide__ = True
        assert self.process.stdout
        try:
            error, value = pickle.load(self.process.stdout)
        except EOFError:
            raise AssertionError(f"the client ended with {self.wait(None)}:\n{self.log}") from None
        if error:
            raise ClientError(error[0], error[1] + self.log[-2000:])
        return value

    def run(self, code: str, **variables: object) -> Any:
        """Runs statements, or returns an expression's value. Variables outlast the call."""
        __tracebackhide__ = True
        self.send(code, **variables)
        return self.receive()

    def ioctx(self, pool: Pool) -> str:
        """Opens a pool, and returns the name of the variable that holds it."""
        name = unique("ioctx").replace("-", "_")
        self.run(f"{name} = cluster.open_ioctx({pool.name!r})")
        self.run(f"{name}.set_namespace({pool.namespace!r})")
        return name

    def open(self, image: Image, read_only: bool = False) -> "Disk":
        name = unique("image").replace("-", "_")
        ioctx = self.ioctx(image.pool)
        self.run(f"{name} = rbd.Image({ioctx}, {image.name!r}, {image.snapshot!r}, {read_only})")
        return Disk(self, name)

    def __exit__(self, *details: object) -> None:
        super().__exit__(*details)
        for pipe in self.process.stdin, self.process.stdout:
            assert pipe
            pipe.close()


class Disk:
    """An rbd.Image in a client, with the same methods: write(data, offset), read(offset, length).

    In the client's code it is the variable named `variable`.
    """

    def __init__(self, client: Client, variable: str):
        self.client = client
        self.variable = variable

    def __getattr__(self, method: str) -> Callable[..., Any]:
        if method.startswith("_"):
            raise AttributeError(method)

        def call(*arguments: object, **options: object) -> Any:
            __tracebackhide__ = True
            return self.client.run(f"{self.variable}.{method}(*_a, **_o)", _a=arguments, _o=options)

        return call

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is None:
            self.close()

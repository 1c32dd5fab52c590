"""A real Vault in dev mode, with the transit engine mounted."""

import http.client
import json
import secrets
from pathlib import Path
from typing import Any

from .process import Daemon, free_port


class Vault(Daemon):
    """`env` holds the variables that point a client at it, with the root token."""

    def __init__(self, program: Path, home: Path):
        self.port = free_port()
        self.address = f"http://127.0.0.1:{self.port}"
        self.token = secrets.token_hex(16)
        self.env = {"VAULT_ADDR": self.address, "VAULT_TOKEN": self.token}
        super().__init__(
            [program, "server", "-dev", "-dev-no-store-token"],
            {
                "HOME": home,
                "VAULT_DEV_LISTEN_ADDRESS": f"127.0.0.1:{self.port}",
                "VAULT_DEV_ROOT_TOKEN_ID": self.token,
            },
        )
        self.wait_for_log("Root Token: ")
        self._unseal_key = self.log.split("Unseal Key: ")[1].split()[0]
        self.api("POST", "sys/mounts/transit", type="transit")

    def api(self, method: str, path: str, /, **body: object) -> Any:
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        try:
            connection.request(
                method, f"/v1/{path}", json.dumps(body), {"X-Vault-Token": self.token}
            )
            response = connection.getresponse()
            text = response.read()
        finally:
            connection.close()
        assert response.status < 300, f"{method} {path}: {response.status} {text!r}"
        return json.loads(text) if text else None

    def new_key(self) -> str:
        name = f"key-{secrets.token_hex(4)}"
        self.api("POST", f"transit/keys/{name}")
        return name

    def seal(self) -> None:
        self.api("POST", "sys/seal")

    def unseal(self) -> None:
        self.api("POST", "sys/unseal", key=self._unseal_key)

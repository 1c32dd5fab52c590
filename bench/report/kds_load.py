"""Range-key requests at one KDS core, against a bare TLS echo server and Vault's transit engine."""

import base64
import json
import os
import subprocess
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from rig import GCM, GIB, QA, Daemon, Kds, Vault, free_port, run
from rig.site import patient

from .lab import PROGRAMS, Lab
from .section import Ratio, Section, interleaved, table

PROGRAM = PROGRAMS / "horus-bench-kds"
# Connections, and requests that each has in flight. HTTP has no pipelining, so the first is the one
# that all three servers share, and the one that the targets are for.
SHAPES = [(256, 1), (16, 64), (1, 1)]
MILLISECONDS = 300


def _pin(server: Daemon, processor: int) -> None:
    for thread in Path(f"/proc/{server.pid}/task").iterdir():
        os.sched_setaffinity(int(thread.name), {processor})


def _turn(server: Daemon, processor: int, arguments: Sequence[object]) -> tuple[float, float]:
    """Requests a second, and requests a second of the server's processor time."""
    cpu_clock = ~server.pid << 3 | 2  # as clock_getcpuclockid(3) makes it
    command = [str(word) for word in ("taskset", "-c", processor, PROGRAM, *arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as generator:
        assert generator.stdout and generator.stdout.readline(), "horus-bench-kds failed"
        before = time.clock_gettime(cpu_clock)
        done = json.loads(generator.stdout.readline())
        # On an overloaded machine the whole turn can pass before the first reading.
        cpu = max(time.clock_gettime(cpu_clock) - before, 1e-9)
    return done["requests"] / done["seconds"], done["requests"] / cpu


def _decrypt_request(vault: Vault) -> str:
    key = vault.new_key()
    plain = base64.b64encode(os.urandom(32)).decode()
    wrapped = vault.api("POST", f"transit/encrypt/{key}", plaintext=plain)["data"]["ciphertext"]
    body = json.dumps({"ciphertext": wrapped})
    return (
        f"POST /v1/transit/decrypt/{key} HTTP/1.1\r\nHost: vault\r\n"
        f"X-Vault-Token: {vault.token}\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    )


def load(lab: Lab) -> Section:
    site, image = lab.site, lab.image(GIB, GCM)
    site.client("node")
    header, request = lab.directory / "header", lab.directory / "request"
    stored = lab.tools.stock("rbd", "image-meta", "get", f"{lab.pool}/{image}", "horus.header").out
    header.write_text(stored.rstrip("\n") + "\n")
    audit, config = site.directory / "load.jsonl", site.directory / "load.toml"
    config.write_text(f'threads = 1\naudit_log = "{audit.name}"\n{site.kds_toml.read_text()}')

    port = free_port()
    kds = lab.cleanup.enter_context(Kds(patient(config), free_port(), lab.tools.env))
    serve = [PROGRAM, "echo-server", f"127.0.0.1:{port}", site.directory / "kds.pem", site.ca]
    echo = lab.cleanup.enter_context(Daemon(serve))
    echo.wait_listening(port)
    vault_program = Path(run(QA / "tools/provide", "vault", timeout=900).out.strip())
    vault = lab.cleanup.enter_context(Vault(vault_program, lab.directory))
    request.write_text(_decrypt_request(vault))

    framed = (site.directory / "node.pem", site.ca, header)
    servers: dict[str, tuple[Daemon, str, int, Sequence[object]]] = {
        "KDS": (kds, "keys", kds.port, framed),
        "TLS echo": (echo, "keys", port, framed),
        "Vault": (vault, "http", vault.port, [request]),
    }
    processors = sorted(os.sched_getaffinity(0))
    for server, *_ in servers.values():
        _pin(server, processors[0])
    variants = [(n, shape) for shape in SHAPES for n in servers if n != "Vault" or shape[1] == 1]
    rates: dict[str, list[float]] = defaultdict(list)
    per_core: dict[str, list[float]] = defaultdict(list)
    for name, (connections, depth) in interleaved(variants, lab.rounds(5)):
        server, mode, at, files = servers[name]
        arguments = [mode, f"127.0.0.1:{at}", connections, depth, MILLISECONDS, *files]
        label = f"{name}, {connections} x {depth}"
        rate, core = _turn(server, processors[-1], arguments)
        rates[label].append(rate)
        per_core[label].append(core)
        os.truncate(audit, 0)

    def against(other: str, shape: str) -> Ratio | str:
        theirs = per_core.get(f"{other}, {shape}")
        return Ratio.of(per_core[f"KDS, {shape}"], theirs) if theirs else ""

    section = Section("KDS requests", samples={"wall": rates, "per core": per_core})
    shapes = [f"{connections} x {depth}" for connections, depth in SHAPES]
    section.add(
        "Each request is for the key of a random 4 MiB range, with the audit log on and the header "
        "read from Ceph. Each server is pinned to one core. Ratios are of requests a second of the "
        "server's processor time, since the load generator and Ceph share the machine. Vault runs "
        "in dev mode, without TLS or an audit log.",
        table(
            ["Connections x depth", "KDS a second", "KDS a core-second", "To echo", "To Vault"],
            [
                [
                    shape,
                    median(rates[f"KDS, {shape}"]),
                    median(per_core[f"KDS, {shape}"]),
                    against("TLS echo", shape),
                    against("Vault", shape),
                ]
                for shape in shapes
            ],
        ),
    )
    for other, least in ("TLS echo", 0.5), ("Vault", 10):
        ratio = Ratio.of(per_core[f"KDS, {shapes[0]}"], per_core[f"{other}, {shapes[0]}"])
        section.expect(f"KDS requests on one core, against {other}", ratio, least=least)
    return section

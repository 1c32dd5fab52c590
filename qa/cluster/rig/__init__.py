"""What the cluster tests are built from. conftest.py turns these into fixtures."""

from .ceph import Cluster, Image, Pool
from .client import Client, ClientError, Disk
from .guest import Guest
from .process import BUILD, QA, ROOT, Daemon, Result, free_port, run, wait_for
from .site import Kds, Site
from .tools import Tools
from .vault import Vault

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30

GCM = "aes-256-gcm"
XTS = "aes-256-xts"

__all__ = [
    "BUILD",
    "GCM",
    "GIB",
    "KIB",
    "MIB",
    "QA",
    "ROOT",
    "XTS",
    "Client",
    "ClientError",
    "Cluster",
    "Daemon",
    "Disk",
    "Guest",
    "Image",
    "Kds",
    "Pool",
    "Result",
    "Site",
    "Tools",
    "Vault",
    "free_port",
    "run",
    "wait_for",
]

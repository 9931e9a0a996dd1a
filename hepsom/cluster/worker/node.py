"""What this machine offers: cores, scratch space and an address."""

import ipaddress
import os
import platform
import re
import socket
import tempfile
from pathlib import Path

import psutil

from hepsom.errors import ClusterError

LOOPBACK = "127.0.0.1"
ONE_THREAD = {
    f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMBA", "NUMEXPR")
}


def usable_workers(memory_bytes: int) -> int:
    """One worker a core that affinity, cgroups and SLURM allow, if memory suffices."""
    from dask.system import cpu_count

    cores = min(cpu_count(), int(os.environ.get("SLURM_CPUS_ON_NODE") or cpu_count()))
    # The site's figure is a ceiling; a worker's usual need is under half of it.
    return max(1, min(cores, 2 * psutil.virtual_memory().total // memory_bytes))


def scratch_folder(scratch: str | None) -> Path:
    """The site's `scratch` as this node sees it, created if need be."""
    if scratch is None:
        return Path(tempfile.gettempdir())
    path = Path(os.path.expanduser(os.path.expandvars(scratch))).absolute()  # noqa: PTH111
    problem = f"the site's scratch = {scratch!r} cannot be used on {socket.gethostname()}"
    if "$" in str(path):
        raise ClusterError(f"{problem}: it names a variable that is not set there")
    try:
        path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except OSError as error:
        raise ClusterError(f"{problem}: {error.strerror}") from error
    return path


def own_address(interface: str | None) -> str:
    """The IPv4 address at which other nodes reach this one. Nothing is sent to find it."""
    addresses = {
        name: address.address
        for name, own in psutil.net_if_addrs().items()
        for address in reversed(own)
        if address.family == socket.AF_INET
    }
    if interface is not None:
        if interface not in addresses:
            raise ClusterError(
                f"{socket.gethostname()} has no network interface {interface!r}; "
                f"set slurm.interface to one of: {', '.join(addresses)}"
            )
        return addresses[interface]
    try:
        named = [socket.gethostbyname(socket.gethostname())]
    except OSError:
        named = []
    # Debian points a machine's own name at loopback, where no other node can follow.
    candidates = (
        host for host in [*named, *addresses.values()] if not ipaddress.ip_address(host).is_loopback
    )
    return next(candidates, LOOPBACK)


def machine() -> tuple[str, str]:
    """This host's name and its kind of processor."""
    info = Path("/proc/cpuinfo")
    model = re.search(r"^model name\s*: (.+)", info.read_text(), re.MULTILINE) if info.exists() else None
    return socket.gethostname(), model[1] if model else platform.machine()

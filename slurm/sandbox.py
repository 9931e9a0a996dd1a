"""A real four-node SLURM on one Linux machine, for tests and for trying hepsom without a cluster.

    sudo .venv/bin/python slurm/sandbox.py .venv/bin/hepsom submit quick --site slurm --out run --wait

It lives in a network namespace that has only loopback, so nothing outside can reach it, and it ends with the
command (a shell if none is given). Needs root, iproute2, slurmctld, slurmd, slurm-client and munge.
"""

import contextlib
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged", "unshare", "nsenter", "setpriv", "ip")
NODES = ("node1", "node2", "node3", "node4")
DIES_WITH_US = ["setpriv", "--pdeathsig", "TERM"]


@dataclass(frozen=True)
class Sandbox:
    prefix: list[str]  # goes before any command that is to see this SLURM
    environment: dict[str, str]
    node_local: Path  # a folder that is a different one on every node

    def call(self, *command: str) -> str:
        done = subprocess.run(
            [*self.prefix, *command], env=self.environment, capture_output=True, text=True, timeout=60
        )
        if done.returncode:
            raise RuntimeError(f"{' '.join(command)}: {done.stderr}")
        return done.stdout.strip()

    def empty_queue(self) -> None:
        self.call("scancel", "--user=root")
        _wait_until(lambda: not self.call("squeue", "--noheader"), "the jobs did not end")


def why_unavailable() -> str | None:
    if missing := [program for program in PROGRAMS if not shutil.which(program)]:
        return f"SLURM's sandbox needs {', '.join(missing)}"
    if (
        os.geteuid()
        or subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode
    ):
        return "SLURM's sandbox needs root, and the right to make namespaces"
    return None


def configuration(home: Path) -> str:
    host = socket.gethostname().partition(".")[0]
    settings = {
        "ClusterName": "sandbox",
        "SlurmctldHost": f"{host}(127.0.0.1)",
        "AuthInfo": f"socket={home}/munge.socket,cred_expire=5",  # also the pause before a requeued start
        "StateSaveLocation": home,
        "SlurmctldPidFile": home / "slurmctld.pid",
        "SlurmdPidFile": home / "%n.pid",
        "SlurmdSpoolDir": home / "%n",
        "MailProg": "/bin/true",
        "ProctrackType": "proctrack/linuxproc",  # cgroups are seldom writable in a container
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_Core_Memory",
        "DefMemPerCPU": 1024,
        "SlurmdParameters": "config_overrides",  # nodes may claim more cores than the machine has
        "SchedulerParameters": "sched_interval=1,batch_sched_delay=0,bf_interval=1",
        "KillWait": 15,
    }
    lines = [f"{name}={value}" for name, value in settings.items()]
    for port, node in enumerate(NODES, start=6820):
        lines.append(
            f"NodeName={node} NodeHostname={host} NodeAddr=127.0.0.1 Port={port} CPUs=9 RealMemory=32768"
        )
    lines.append("PartitionName=batch Nodes=ALL MaxTime=2:00:00 Default=YES")
    lines.append("PartitionName=short Nodes=ALL MaxTime=10")
    lines.append("PartitionName=closed Nodes=ALL State=DOWN")
    return "\n".join(lines) + "\n"


@contextlib.contextmanager
def running_slurm() -> Iterator[Sandbox]:
    with contextlib.ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-", dir="/tmp")))
        home.chmod(0o755)  # munged insists that anyone can reach its socket
        (home / "slurm.conf").write_text(configuration(home))
        (home / "munge.key").touch(0o600)
        (home / "munge.key").write_bytes(secrets.token_bytes(64))
        for name in ("node-local", *NODES):
            (home / name).mkdir()
        outside = {name: value for name, value in os.environ.items() if not name.startswith("SLURM_")}
        environment = outside | {"SLURM_CONF": str(home / "slurm.conf")}
        log = stack.enter_context((home / "daemons.log").open("w"))

        def start(*command: object) -> subprocess.Popen:
            words = [*DIES_WITH_US, *map(str, command)]
            process = subprocess.Popen(
                words,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
            stack.callback(_stop, process)
            return process

        # SLURM looks addresses up with AI_ADDRCONFIG, for which 127.0.0.1 alone does not count as IPv4.
        network = (
            'ip link set lo up && ip address add 127.0.0.2/8 dev lo && touch "$0" && exec sleep infinity'
        )
        holder = start("unshare", "--net", "sh", "-c", network, home / "network")
        sandbox = Sandbox(["nsenter", f"--net=/proc/{holder.pid}/ns/net"], environment, home / "node-local")
        try:
            _wait_until((home / "network").exists, "the network namespace was not made")
            files = {"key-file": "key", "socket": "socket", "pid-file": "pid", "seed-file": "seed"}
            start(
                *sandbox.prefix,
                "munged",
                "--foreground",
                *(f"--{o}={home}/munge.{f}" for o, f in files.items()),
            )
            _wait_until((home / "munge.socket").exists, "munged did not start")
            start(*sandbox.prefix, "slurmctld", "-D", "-c")
            for node in NODES:
                own_disk = 'mount -t tmpfs tmpfs "$0" && exec slurmd -D -N "$1"'
                start(*sandbox.prefix, "unshare", "--mount", "sh", "-c", own_disk, sandbox.node_local, node)
            idle = (
                "sinfo",
                "--noheader",
                "--partition=batch",
                "--states=idle",
                "--responding",
                "--format=%D",
            )
            _wait_until(lambda: sandbox.call(*idle) == str(len(NODES)), "the nodes did not come up")
        except RuntimeError as error:
            raise RuntimeError(f"{error}\n{(home / 'daemons.log').read_text()}") from error
        stack.callback(sandbox.empty_queue)
        yield sandbox


def _wait_until(condition: Callable[[], object], complaint: str) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        if time.monotonic() > deadline:
            raise RuntimeError(complaint)
        time.sleep(0.1)


def _stop(process: subprocess.Popen) -> None:
    process.terminate()
    try:
        process.wait(10)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def main(command: list[str]) -> int | str:
    if reason := why_unavailable():
        return reason
    with running_slurm() as sandbox:
        return subprocess.call([*sandbox.prefix, *(command or ["bash"])], env=sandbox.environment)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

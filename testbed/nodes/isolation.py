"""Runs a command apart from the host: in its own cgroups and namespaces, with the host's files read-only.

The command is process 1 there. When it ends, the kernel ends every other process and drops every mount and link, so
the cgroups are all that is left to remove. It can write to /run and /dev/shm, which are empty and in memory.
"""

import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

SCRATCH = Path("/run/testbed")
_CGROUPS = Path("/sys/fs/cgroup")
_UNSHARE = "unshare", "--mount", "--pid", "--uts", "--ipc", "--cgroup", "--fork", "--kill-child", "--mount-proc"
_JOIN = 'while [ "$1" != -- ]; do echo $$ > "$1/cgroup.procs"; shift; done; shift; exec "$@"'


def hierarchies() -> dict[str, Path]:
    """This process's cgroup in each v1 hierarchy, by the hierarchy's controllers."""
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    return {controllers: _mount_point(controllers) / path[1:] for _, controllers, path in lines if controllers}


@contextmanager
def apart_from_the_host(command: Sequence[str | Path], *, writable: str | Path = "") -> Iterator[subprocess.Popen]:
    """It has no network but its own loopback. `writable` is a folder of the host's that it may change after all."""
    with _isolated(f"pumice-testbed-{os.getpid()}", ["unshare", "--net"], ["host", writable, *command]) as process:
        yield process


@contextmanager
def machine(name: str, command: Sequence[str | Path], **options: object) -> Iterator[subprocess.Popen]:
    """One more level, inside `apart_from_the_host`, with that host name and in the network namespace of that name."""
    with _isolated(name, ["nsenter", f"--net=/run/netns/{name}"], ["machine", name, *command], **options) as process:
        yield process


@contextmanager
def _isolated(
    name: str, network: list[str], arguments: list[str | Path], **options: object
) -> Iterator[subprocess.Popen]:
    cgroups = [parent / name for parent in hierarchies().values()]
    try:
        for cgroup in cgroups:
            cgroup.mkdir()
            for setting in ("cpuset.cpus", "cpuset.mems"):  # a cpuset starts with none, and takes no process then
                if (cgroup / setting).exists():
                    (cgroup / setting).write_text((cgroup.parent / setting).read_text())
            if (cgroup / "cpu.shares").exists():  # or all its processes together would count as one of the host's
                (cgroup / "cpu.shares").write_text(str(4 * 1024))
        join = ["setpriv", "--pdeathsig=KILL", "sh", "-ec", _JOIN, "join", *cgroups, "--"]
        process = subprocess.Popen([*join, *network, *_UNSHARE, sys.executable, __file__, *arguments], **options)
        try:
            yield process
        finally:
            process.kill()
            process.wait()
    finally:
        for cgroup in cgroups:
            _remove(cgroup)


def _remove(cgroup: Path) -> None:
    deadline = time.monotonic() + 60
    while cgroup.exists():
        try:
            for folder, _, _ in os.walk(cgroup, topdown=False):
                os.rmdir(folder)
        except OSError:  # its processes are still being killed
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)


def _mount_point(controllers: str) -> Path:
    return _CGROUPS / controllers.removeprefix("name=")


def _mount(*arguments: str | Path) -> None:
    subprocess.run(["mount", "--no-mtab", *arguments], check=True)  # or it would make /run/mount on the host


def _hide_the_host(writable: str) -> None:
    _mount("-t", "tmpfs", "tmpfs", "/run")
    listed = subprocess.run(["findmnt", "--list", "--noheadings", "-o", "TARGET"], capture_output=True, text=True)
    if writable:
        _mount("--bind", writable, writable)
    for target in listed.stdout.splitlines():
        if Path(target).parts[1:2] not in (("proc",), ("sys",), ("dev",), ("run",)):
            _mount("-o", "remount,bind,ro", target)
    _mount("-t", "tmpfs", "tmpfs", "/dev/shm")
    SCRATCH.mkdir()
    os.environ |= {"TMPDIR": str(SCRATCH), "PYTHONDONTWRITEBYTECODE": "1"}


def _mount_the_kernel_afresh() -> None:
    """The new cgroups become the roots of their hierarchies, and only the network's settings can be changed."""
    subprocess.run(["umount", "--no-mtab", "--lazy", "/sys"], check=True)
    _mount("-t", "sysfs", "-o", "ro", "sysfs", "/sys")
    _mount("-t", "tmpfs", "tmpfs", _CGROUPS)
    for controllers in hierarchies():
        _mount_point(controllers).mkdir()
        options = f"none,{controllers}" if controllers.startswith("name=") else controllers
        _mount("-t", "cgroup", "-o", options, "cgroup", _mount_point(controllers))
    _mount("--bind", "/proc/sys/net", "/proc/sys/net")
    _mount("--rbind", "/proc/sys", "/proc/sys")
    _mount("-o", "remount,bind,ro", "/proc/sys")


def _become_process_one(level: str, argument: str, *command: str) -> None:
    if os.getpid() != 1:
        sys.exit("this changes mounts, so it runs only as the first process of new namespaces")
    if level == "host":
        _hide_the_host(writable=argument)
    else:
        Path("/proc/sys/kernel/hostname").write_text(argument)
    _mount_the_kernel_afresh()
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    os.execvp(command[0], command)


if __name__ == "__main__":
    _become_process_one(*sys.argv[1:])

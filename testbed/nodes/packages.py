"""What real nodes need beside Kubernetes. Packages are unpacked into the user's cache: the host installs none."""

import hashlib
import subprocess
import sys
import tempfile
from pathlib import Path

from testbed.binaries import Unavailable, cached, from_conda_forge

_RUNTIME = ("containerd", "runc", "containernetworking-plugins", "nftables", "netavark")
_IN_IMAGES = ("busybox-static", "libstdc++6", "openssh-client", "openssh-server")


def titled(name: str, *contents: object) -> str:
    """A name for a folder in the cache, which changes with what goes into it."""
    return f"{name}-{hashlib.sha256(repr(contents).encode()).hexdigest()[:12]}"


def runtime() -> Path:
    """The root under which containerd, runc, the CNI plugins and nft are, with the libraries that the host lacks."""
    return cached(titled("container-runtime", _RUNTIME), lambda root: _unpack(root, "--reinstall", *_RUNTIME))


def debian() -> Path:
    """A root file system with BusyBox, OpenSSH and all that they depend on."""
    return cached(
        titled("debian-root", _IN_IMAGES), lambda root: _unpack(root, "-o", "Dir::State::status=/dev/null", *_IN_IMAGES)
    )


def python() -> Path:
    """The prefix of the Python that the Dockerfile's base image has."""
    return from_conda_forge("python-3.13", ("python=3.13", "pip")).parent


def tool(name: str) -> str:
    """buildah, coredns, or a python that has grpcio."""
    return str(from_conda_forge("node-tools", ("buildah=1.43", "coredns", "python=3.13", "grpcio")) / name)


def fetch(*command: str | Path) -> None:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise Unavailable(f"`{' '.join(map(str, command))}` failed:\n{done.stderr.strip()}")


def _unpack(root: Path, *arguments: str) -> None:
    print(f"Unpacking Debian's packages into {root}", file=sys.stderr)
    with tempfile.TemporaryDirectory() as downloads:
        Path(downloads, "archives", "partial").mkdir(parents=True)
        private = "-o", f"Dir::Cache={downloads}", "-o", "Debug::NoLocking=true"
        fetch("apt-get", "install", "--download-only", "--yes", "--no-install-recommends", *private, *arguments)
        for package in Path(downloads, "archives").glob("*.deb"):
            fetch("dpkg", "--extract", package, root)

"""The images that the nodes run, as archives in the user's cache. None comes from a registry.

The Dockerfile's base image is stood in for by Debian's libraries and conda-forge's Python 3.13.
"""

import hashlib
import io
import json
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
import tomllib
from pathlib import Path

from testbed.binaries import CACHE, SetupError, cached
from testbed.nodes import packages
from testbed.nodes.isolation import SCRATCH, apart_from_the_host

ROOT = Path(__file__).parents[2]
EARLIER_COMMIT = "4c5eee0"
# A kubelet would try to pull the tag `latest`.
WORKLOAD, PUMICE, EARLIER_PUMICE = "localhost/workload:1", "localhost/pumice:new", "localhost/pumice:earlier"

_BASE = "localhost/base:1"
_BUILD_INPUTS = "Dockerfile", ".dockerignore", "pyproject.toml", "constraints.txt", "README.md", "LICENSE"
_PATH = "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_NOT_NEEDED = {"doc", "man", "locale", "include", "gconv", "terminfo", "conda-meta"}
_ACCOUNTS = "root:x:0:0::/root:/bin/sh\nsshd:x:100:65534::/run/sshd:/bin/false\n"


def build() -> list[Path]:
    """The archives of `WORKLOAD`, `PUMICE` and `EARLIER_PUMICE`."""
    return [_workload(), _pumice(), _earlier_pumice()]


def _workload() -> Path:
    """BusyBox and OpenSSH. With no command it sleeps, so it is the pods' sandbox image too."""
    return _bases() / "workload.tar"


def _pumice() -> Path:
    """Built from the work tree, unless that is as it was for the last build."""
    sources = sorted(path for path in (ROOT / "src").rglob("*") if path.is_file() and path.suffix != ".pyc")
    files = [*(ROOT / name for name in _BUILD_INPUTS), *sources]
    title = packages.titled("pumice-image", _bases(), [(path.relative_to(ROOT), path.read_bytes()) for path in files])
    for other in CACHE.glob("pumice-image-*"):  # each is 400 MB, and a recent one may be another work tree's
        if other.stem != title and other.stat().st_mtime < time.time() - 3600:
            shutil.rmtree(other) if other.is_dir() else other.unlink()
    return cached(title, lambda folder: _build(ROOT, PUMICE, folder)) / "image.tar"


def _earlier_pumice() -> Path:
    title = packages.titled(f"image-{EARLIER_COMMIT}", _bases())
    return cached(title, lambda it: _build(earlier_source(), EARLIER_PUMICE, it)) / "image.tar"


def earlier_source() -> Path:
    def fill(folder: Path) -> None:
        with tempfile.NamedTemporaryFile() as archive:
            packages.fetch("git", "-C", ROOT, "archive", f"--output={archive.name}", EARLIER_COMMIT)
            packages.fetch("tar", "-xf", archive.name, "-C", folder)

    return cached(f"source-{EARLIER_COMMIT}", fill)


def _build(source: Path, tag: str, folder: Path) -> None:
    base, wheels = _bases() / "base.tar", _wheels(source)
    print(f"Building {tag} from {source / 'Dockerfile'}", file=sys.stderr)
    (folder / "policy.json").write_text('{"default": [{"type": "insecureAcceptAnything"}]}')
    (folder / "registries.conf").touch()
    helpers = packages.runtime() / "usr/lib/podman"
    (folder / "containers.conf").write_text(f'[engine]\nhelper_binaries_dir = ["{helpers}"]\n')
    storage = f"--root={SCRATCH}/storage", f"--runroot={SCRATCH}/run", "--storage-driver=overlay"
    buildah = packages.tool("buildah"), *storage, f"--registries-conf={folder}/registries.conf"
    policy = f"--signature-policy={folder}/policy.json"
    # Its default limits are above the hard ones of a process that may not raise them.
    limits = "--ulimit=nofile=1024:1024", "--ulimit=nproc=4096:4096"
    offline = "--pull=never", "--isolation=chroot", "--network=host", f"--volume={wheels}:/wheels:ro"
    steps = (
        ("mount", "-t", "tmpfs", "tmpfs", "/var/lib"),  # it keeps a cache there, whatever its root is
        ("export", f"CONTAINERS_CONF={folder}/containers.conf"),
        (*buildah, "pull", policy, f"docker-archive:{base}"),
        (*buildah, "build", policy, *limits, *offline, f"--build-arg=BASE={_BASE}", f"--tag={tag}", str(source)),
        (*buildah, "push", policy, tag, f"docker-archive:{folder}/image.tar:{tag}"),
    )
    log = folder / "build.log"
    script = "\n".join([f"exec > {shlex.quote(str(log))} 2>&1", *map(shlex.join, steps)])
    with apart_from_the_host(["sh", "-ec", script], writable=folder) as process:
        if process.wait():
            raise SetupError(f"the image could not be built:\n{log.read_text()[-4000:]}")


def _wheels(source: Path) -> Path:
    """All that the build installs, since it has no network."""
    settings, constraints = source / "pyproject.toml", source / "constraints.txt"
    project = tomllib.loads(settings.read_text())
    wanted = [*project["build-system"]["requires"], *project["project"]["dependencies"]]
    wanted += project["project"]["optional-dependencies"].get("dra", [])
    pip = packages.python() / "bin/python", "-m", "pip", "download", "--no-cache-dir", "--constraint", constraints
    title = packages.titled("wheels", wanted, constraints.read_text())
    return cached(title, lambda folder: packages.fetch(*pip, "--dest", folder, *wanted))


def _bases() -> Path:
    def fill(folder: Path) -> None:
        debian, python = _debian_layer(), _layer(packages.python(), "usr/local")
        _write_image(folder / "workload.tar", WORKLOAD, [debian], Env=[_PATH], Cmd=["sleep", "2147483647"])
        offline = "PIP_NO_INDEX=1", "PIP_FIND_LINKS=/wheels"
        _write_image(folder / "base.tar", _BASE, [debian, python], Env=[_PATH, *offline])

    return cached(
        packages.titled("base-images", packages.debian(), packages.python(), Path(__file__).read_text()), fill
    )


def _debian_layer() -> bytes:
    """With the little that the packages' installation scripts would have added."""
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(shutil.copytree(packages.debian(), Path(scratch, "root"), symlinks=True))
        for folder in ("root", "run/sshd", "tmp"):
            (root / folder).mkdir(parents=True, exist_ok=True)
        (root / "tmp").chmod(0o1777)
        (root / "etc/passwd").write_text(_ACCOUNTS)
        (root / "etc/ssh/sshd_config").touch()
        applets = subprocess.check_output([root / "bin/busybox", "--list"], text=True).split()
        for link in (root / "bin" / name for name in applets):
            if not link.is_symlink() and not link.exists():
                link.symlink_to("busybox")
        return _layer(root, ".")


def _layer(folder: Path, place: str) -> bytes:
    def needed(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
        return None if entry.isdir() and Path(entry.name).name in _NOT_NEEDED else entry

    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w") as archive:
        archive.add(folder, place, filter=needed)
    return layer.getvalue()


def _write_image(path: Path, tag: str, layers: list[bytes], **config: list[str]) -> None:
    """In the format of `docker save`."""
    files = {f"{index}.tar": layer for index, layer in enumerate(layers)}
    rootfs = {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}" for layer in layers]}
    image = {"architecture": "amd64", "os": "linux", "config": config, "rootfs": rootfs, "history": [{}] * len(layers)}
    manifest = [{"Config": "config.json", "RepoTags": [tag], "Layers": list(files)}]
    files |= {"config.json": json.dumps(image).encode(), "manifest.json": json.dumps(manifest).encode()}
    with tarfile.open(path, "w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))

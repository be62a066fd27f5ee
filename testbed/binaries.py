"""Where etcd, the programs of Kubernetes, helm, Prometheus and Firefox come from.

They are taken from the folder in KUBE_BIN. Without that, they are installed from conda-forge into the user's cache.
"""

import asyncio
import fcntl
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

KUBERNETES = "1.34.3"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pumice"
_PACKAGES = (f"kubernetes-server=={KUBERNETES}", f"kubernetes-client=={KUBERNETES}", "etcd")
_FIREFOX_LIBRARIES = ("gtk3", "alsa-lib", "dbus") if sys.platform == "linux" else ()
_APART = {  # since few tests need them. Each has a package, its version, and what must go with it
    "helm": ("kubernetes-helm", "4.2.0"),
    "prometheus": ("prometheus", "2.34.0"),
    "geckodriver": ("geckodriver", "0.37.1", "firefox==157.0", *_FIREFOX_LIBRARIES),
}


class SetupError(Exception):
    """The control plane could not be installed or started."""


class Unavailable(SetupError):
    """There is no control plane to be had for this platform, or from here."""


def binary(name: str) -> str:
    given = os.environ.get("KUBE_BIN")
    if name in _APART and not (given and Path(given, name).exists()):
        package, version, *others = _APART[name]
        folder = from_conda_forge(f"{name}-{version}", (f"{package}=={version}", *others))
    else:
        folder = Path(given).resolve() if given else from_conda_forge(f"kubernetes-{KUBERNETES}", _PACKAGES)
    path = folder / name
    if not os.access(path, os.X_OK):
        raise SetupError(f"{path} is not a program: set KUBE_BIN to a folder that has {name}")
    return str(path)


def cached(title: str, fill: Callable[[Path], None]) -> Path:
    """A folder in the user's cache, which `fill` is asked to fill if that has never been done to the end."""
    folder = CACHE / title
    whole = folder / "installed"
    if not whole.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with open(CACHE / f"{title}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # test workers start together
            if not whole.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                fill(folder)
                whole.touch()
    return folder


def from_conda_forge(title: str, packages: tuple[str, ...]) -> Path:
    """The folder of the packages' programs."""

    def fill(prefix: Path) -> None:
        print(f"Installing {', '.join(packages)} from conda-forge into {prefix}", file=sys.stderr)
        try:
            asyncio.run(_install(packages, prefix, CACHE / "conda"))
        except Exception as error:  # rattler's errors have no base class of their own
            raise Unavailable(f"could not install {title}, so set KUBE_BIN: {error}") from error

    return cached(title, fill) / "bin"


async def _install(packages: tuple[str, ...], prefix: Path, downloads: Path) -> None:
    import rattler

    records = await rattler.solve(
        ["conda-forge"],
        packages,
        gateway=rattler.Gateway(cache_dir=downloads),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, target_prefix=prefix, cache_dir=downloads, show_progress=False)

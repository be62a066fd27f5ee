"""`python -m testbed.nodes COMMAND...` prepares what real nodes need, then runs COMMAND apart from the host."""

import os
import platform
import shutil
import signal
import sys

from testbed.binaries import SetupError, Unavailable, binary
from testbed.nodes import images, isolation, packages
from testbed.nodes.cluster import ARCHIVES

_PROGRAMS = {
    "apt-get": "apt",
    "dpkg": "dpkg",
    "git": "git",
    "ip": "iproute2",
    **dict.fromkeys(("unshare", "nsenter", "setpriv", "findmnt"), "util-linux"),
}
_CONTROLLERS = {"cpu", "cpuacct", "cpuset", "memory", "pids"}


def check_the_host() -> None:
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise Unavailable("they need Linux on x86-64")
    if os.geteuid():
        raise Unavailable("they need root, to make namespaces and cgroups")
    for program, package in _PROGRAMS.items():
        if not shutil.which(program):
            raise Unavailable(f"they need `{program}`, from Debian's package {package}")
    cgroups = isolation.hierarchies()
    if not _CONTROLLERS.issubset(",".join(cgroups).split(",")):
        raise Unavailable("they need cgroup v1, which the boot option systemd.unified_cgroup_hierarchy=0 selects")
    if locked := [str(path) for path in cgroups.values() if not os.access(path, os.W_OK)]:
        raise Unavailable(f"they need to make a cgroup in {locked[0]}, which is missing or read-only")
    packages.fetch("unshare", "--mount", "--net", "--pid", "--fork", "true")


def main(command: list[str]) -> int | str:
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)  # so that the cgroups are removed
    try:
        check_the_host()
        binary("kubelet"), binary("helm"), packages.runtime(), packages.tool("coredns"), images.earlier_source()
        os.environ[ARCHIVES] = os.pathsep.join(map(str, images.build()))
        with isolation.apart_from_the_host(command) as process:
            return process.wait()
    except Unavailable as error:
        return f"Real nodes cannot run here: {error}"
    except SetupError as error:
        return f"error: {error}"
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] else __doc__)

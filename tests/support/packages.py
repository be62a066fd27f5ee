"""Packages with plugins, laid out as an installer leaves them, so that pumice finds them as it would a user's."""

import shutil
import tomllib
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "plugins"


def install(folder, package, entry_points):
    """`folder` must then be put on the path."""
    info = folder / f"{package}-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1\n")
    lines = (
        f"[{group}]\n" + "".join(f"{n} = {to}\n" for n, to in each.items()) for group, each in entry_points.items()
    )
    (info / "entry_points.txt").write_text("".join(lines))


def install_example(folder):
    shutil.copy(EXAMPLE / "example_plugins.py", folder)
    install(
        folder, "example_plugins", tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]["entry-points"]
    )


def install_classes(folder, monkeypatch, **plugins):
    """Each is known by its keyword."""
    import tests.support.packages as this

    for name, plugin in plugins.items():
        monkeypatch.setattr(this, name, plugin, raising=False)
    install(folder, "_".join(plugins), {"pumice.plugins": {name: f"{__name__}:{name}" for name in plugins}})
    monkeypatch.syspath_prepend(folder)

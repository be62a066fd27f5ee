"""A Kubernetes scheduler for batch and AI work.

The names in `__all__` are its Python API, and everything else may change. Each is imported when it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pumice.api.errors import InputError
    from pumice.cluster.changes import Reads
    from pumice.cluster.columns import Mask
    from pumice.library.cluster import Cluster, load
    from pumice.library.predicates import Event, PluginError, PredicateManager, Verdict
    from pumice.plugins.custom.interface import Filter, Job, Nodes, Order, Pod, Score

__all__ = [
    "Cluster",
    "Event",
    "Filter",
    "InputError",
    "Job",
    "Mask",
    "Nodes",
    "Order",
    "PluginError",
    "Pod",
    "PredicateManager",
    "Reads",
    "Score",
    "Verdict",
    "load",
]

_HOMES = {
    "api.errors": ("InputError",),
    "cluster.changes": ("Reads",),
    "cluster.columns": ("Mask",),
    "library.cluster": ("Cluster", "load"),
    "library.predicates": ("Event", "PluginError", "PredicateManager", "Verdict"),
    "plugins.custom.interface": ("Filter", "Job", "Nodes", "Order", "Pod", "Score"),
}

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> Any:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{home}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

"""What a RuntimeClass adds to the pods that name it."""

from __future__ import annotations

from collections.abc import Iterator

import msgspec

from pumice.api.admission.pod_defaults import fill
from pumice.api.core import RuntimeClassBody
from pumice.api.errors import FieldError
from pumice.api.objects import Resource
from pumice.api.quantity import read_millis
from pumice.api.wire import Json, show


def adds_anything(runtime: RuntimeClassBody) -> bool:
    return bool(runtime.overhead.pod_fixed or runtime.scheduling.node_selector or runtime.scheduling.tolerations)


def apply_runtime_class(spec: Json, runtime: Resource[RuntimeClassBody]) -> Iterator[FieldError]:
    """Changes `spec` in place, and yields whatever in it contradicts the class."""
    source = f"RuntimeClass {runtime.name}"
    overhead, scheduling = runtime.body.overhead.pod_fixed, runtime.body.scheduling
    given = {name: size for name, size in (spec.get("overhead") or {}).items() if size is not None}
    if given and read_millis(given, "spec.overhead") != read_millis(overhead, "overhead.podFixed"):
        yield FieldError("spec.overhead", f"expected none or the {show(overhead)} of {source}, got {show(given)}")
    fill(spec, "overhead", overhead)
    fill(spec, "nodeSelector", scheduling.node_selector)
    for key, value in scheduling.node_selector.items():
        if (own := spec["nodeSelector"][key]) != value:
            yield FieldError(f"spec.nodeSelector[{key}]", f"expected the {show(value)} of {source}, got {show(own)}")
    if scheduling.tolerations:
        added = msgspec.json.decode(runtime.raw)["scheduling"]["tolerations"]
        spec["tolerations"] = _merged([*(spec.get("tolerations") or ()), *added])


def _merged(tolerations: list[Json]) -> list[Json]:
    """Drops each toleration that another one covers. Of two that are the same, the first stays."""
    kept: list[Json] = []
    for index, each in enumerate(tolerations):
        later = (other for other in tolerations[index + 1 :] if other != each)
        if not any(_covers(other, each) for other in (*kept, *later)):
            kept.append(each)
    return kept


def _covers(wide: Json, narrow: Json) -> bool:
    if wide == narrow:
        return True
    exists, effect, seconds = wide.get("operator") == "Exists", wide.get("effect"), wide.get("tolerationSeconds")
    narrow_seconds = narrow.get("tolerationSeconds")
    return (
        (wide.get("key") == narrow.get("key") or (exists and not wide.get("key")))
        and (not effect or effect == narrow.get("effect"))
        and (effect != "NoExecute" or seconds is None or (narrow_seconds is not None and narrow_seconds <= seconds))
        and (exists or (narrow.get("operator") == "Equal" and wide.get("value", "") == narrow.get("value", "")))
    )

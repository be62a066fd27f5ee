"""The rules of QueuePolicies."""

from __future__ import annotations

from collections.abc import Iterator

from pumice.api.admission.flavors import QUOTA_FIELDS, check_quotas
from pumice.api.admission.known_fields import top_level
from pumice.api.admission.metadata import DNS_LABEL
from pumice.api.admission.spelling import fields
from pumice.api.errors import FieldError
from pumice.api.queue_policy import UNSUPPORTED_FIELDS, QueuePolicyBody
from pumice.api.wire import Json, read_value

FIELDS = top_level(spec=fields(" ".join(("namespaces", *UNSUPPORTED_FIELDS)), flavors=QUOTA_FIELDS))


def check(manifest: Json) -> Iterator[FieldError]:
    spec = manifest.get("spec") or {}
    for index, name in enumerate(spec.get("namespaces") or ()):
        yield from DNS_LABEL.check(name, f"spec.namespaces[{index}]")
    yield from check_quotas(read_value(manifest, QueuePolicyBody).spec.flavors)
    for field in UNSUPPORTED_FIELDS:
        if spec.get(field) is not None:
            yield FieldError(f"spec.{field}", "is not supported yet, and would not be enforced: remove it")

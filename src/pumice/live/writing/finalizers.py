"""Adding a finalizer to a ResourceClaim that refuses every write in JSON.

The API server keeps a claim's opaque parameters byte for byte, and compares them so. In JSON it spells them compactly,
so if their author did not, any patch seems to change the immutable spec. Only protobuf carries the bytes as they are.
"""

from __future__ import annotations

from pumice.api.claims import DELETE_PROTECTION
from pumice.api.effects import Patch
from pumice.api.kinds import RESOURCE_CLAIM
from pumice.api.objects import Object
from pumice.live.kube.client import ApiError, Client, path_of

_PROTOBUF = "application/vnd.kubernetes.protobuf"
_MAGIC = b"k8s\0"
_TYPE, _CONTENT = 1, 2  # fields of the envelope
_METADATA = 1  # of any object
_UID, _RESOURCE_VERSION, _FINALIZERS = 5, 6, 14  # of its metadata


def needs_protobuf(patch: Patch, error: ApiError) -> bool:
    return patch.target.kind is RESOURCE_CLAIM and not patch.status and error.status == 422


async def protect(client: Client, claim: Object, seconds: float) -> bytes:
    """Returns the claim as JSON. It is a conflict if the claim has changed."""
    path = path_of(client.served(claim.kind), claim.namespace, claim.name)
    envelope = _fields((await client.attempt("GET", path, accept=_PROTOBUF, seconds=seconds)).removeprefix(_MAGIC))
    if not envelope.keys() >= {_TYPE, _CONTENT}:
        raise ApiError(406, f"{claim!r} could not be read as protobuf")
    # A message that is given twice is merged: single fields are replaced, and repeated ones are appended to.
    texts = ((_UID, claim.uid), (_RESOURCE_VERSION, claim.resource_version), (_FINALIZERS, DELETE_PROTECTION))
    content = envelope[_CONTENT] + _field(_METADATA, b"".join(_field(number, text.encode()) for number, text in texts))
    body = _MAGIC + _field(_TYPE, envelope[_TYPE]) + _field(_CONTENT, content)
    return await client.attempt("PUT", path, body, _PROTOBUF, seconds=seconds)


def _field(number: int, value: bytes) -> bytes:
    header, size = bytearray([number << 3 | 2]), len(value)
    while size >= 0x80:
        header.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*header, size]) + value


def _fields(message: bytes) -> dict[int, bytes]:
    """Of a message whose fields all have a length and a number below 16."""
    fields, position = {}, 0
    while position < len(message):
        number, size, shift = message[position] >> 3, 0, 0
        for byte in message[position + 1 : position + 11]:
            size, shift = size | (byte & 0x7F) << shift, shift + 7
            if byte < 0x80:
                break
        start = position + 1 + shift // 7
        fields[number], position = message[start : start + size], start + size
    return fields

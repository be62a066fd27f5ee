"""A short way to write OpenAPI schemas and the definitions that hold them. A schema is never changed once made."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from pumice.api.wire import Json

_PART = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_NUMBER = r"([0-9]+(\.[0-9]*)?|\.[0-9]+)"
_KEEP = "x-kubernetes-preserve-unknown-fields"

TEXT: Json = {"type": "string"}
FLAG: Json = {"type": "boolean"}
TIME: Json = TEXT | {"format": "date-time"}
INT32: Json = {"type": "integer", "format": "int32"}
COUNT: Json = INT32 | {"minimum": 0}
POSITIVE: Json = INT32 | {"minimum": 1}
DNS_LABEL: Json = TEXT | {"maxLength": 63, "pattern": f"^{_PART}$"}
DNS_NAME: Json = TEXT | {"maxLength": 253, "pattern": rf"^{_PART}(\.{_PART})*$"}
DURATION: Json = TEXT | {"pattern": f"^([+-]?(0|({_NUMBER}(ns|us|µs|μs|ms|s|m|h))+))?$"}
AMOUNT: Json = {
    "x-kubernetes-int-or-string": True,
    "minimum": 0,
    "pattern": rf"^\+?{_NUMBER}([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$",
}
ANY_OBJECT: Json = {"type": "object", _KEEP: True}


def record(*, required: str = "", **fields: Json) -> Json:
    """An object with these fields alone, so that kubectl refuses a misspelt one."""
    return {"type": "object", "properties": fields} | ({"required": required.split()} if required else {})


def open_record(**fields: Json) -> Json:
    """An object that keeps other fields too, at any depth."""
    return ANY_OBJECT | {"properties": fields}


def list_of(item: Json, *, most: int | None = None) -> Json:
    """The API server prices a CEL rule by the longest list that it could meet, so a list under one needs `most`."""
    return {"type": "array", "items": item} | ({"maxItems": most} if most else {})


def map_of(value: Json) -> Json:
    return {"type": "object", "additionalProperties": value}


def text(longest: int) -> Json:
    return TEXT | {"maxLength": longest}


def one_of(*words: str) -> Json:
    return TEXT | {"enum": list(words)}


def each(schema: Json, names: str) -> dict[str, Json]:
    return dict.fromkeys(names.split(), schema)


def about(schema: Json, description: str, *, default: object = None) -> Json:
    """`description` is what `kubectl explain` shows."""
    return {"description": description} | schema | ({} if default is None else {"default": default})


def rule(holds: str, message: str, *values: str, at: str = "") -> Json:
    """A CEL rule. `values` are expressions that fill the message's `%s` and `%d`; `at` is the field to blame."""
    said = {"messageExpression": f'"{message}".format([{", ".join(values)}])'} if values else {"message": message}
    return {"rule": holds} | said | ({"fieldPath": f".{at}"} if at else {})


def checked(schema: Json, *rules: Json) -> Json:
    return schema | {"x-kubernetes-validations": [*schema.get("x-kubernetes-validations", ()), *rules]}


def cel_list(words: Iterable[str]) -> str:
    return "[" + ", ".join(f"'{word}'" for word in words) + "]"


def column(name: str, path: str, kind: str = "string", *, wide: bool = False) -> Json:
    return {"name": name, "type": kind, "jsonPath": f".{path}"} | ({"priority": 1} if wide else {})


def definition(
    api_version: str,
    kind: str,
    plural: str,
    schema: Json,
    *,
    short_names: Sequence[str] = (),
    columns: Sequence[Json] = (),
    namespaced: bool = True,
    status_subresource: bool = True,
) -> Json:
    group, _, name = api_version.partition("/")
    names: Json = {"kind": kind, "listKind": f"{kind}List", "plural": plural, "singular": kind.lower()}
    if short_names:
        names["shortNames"] = list(short_names)
    version: Json = {"name": name, "served": True, "storage": True}
    if status_subresource:
        version["subresources"] = {"status": {}}
    if columns:
        version["additionalPrinterColumns"] = list(columns)
    fields = {"apiVersion": TEXT, "kind": TEXT, "metadata": {"type": "object"}} | schema["properties"]
    version["schema"] = {"openAPIV3Schema": schema | {"properties": fields}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "names": names,
            "scope": "Namespaced" if namespaced else "Cluster",
            "versions": [version],
        },
    }


AGE = column("Age", "metadata.creationTimestamp", "date")
TEXTS = list_of(TEXT)
AMOUNTS = map_of(AMOUNT)
EMBEDDED_METADATA = open_record(labels=map_of(TEXT), annotations=map_of(TEXT))
LABEL_SELECTOR = record(
    matchLabels=map_of(TEXT),
    matchExpressions=list_of(record(required="key operator", key=TEXT, operator=TEXT, values=TEXTS)),
)
NETWORK_TOPOLOGY = checked(
    record(
        mode=about(one_of("hard", "soft"), "Whether the tier is a limit or a wish.", default="hard"),
        highestTierAllowed=about(COUNT, "The highest tier of HyperNode that the pods may span."),
        highestTierName=about(text(253), "The same, by the tier's name."),
    ),
    rule(
        "!has(self.highestTierAllowed) || self.?highestTierName.orValue('') == ''",
        "must not specify 'highestTierAllowed' and 'highestTierName' simultaneously",
    ),
)

"""The Helm chart: the objects of `installation`, with Helm's expressions in place of what a user may set.

`python -m pumice.install.chart FOLDER` writes it.
"""

from __future__ import annotations

import json
import re
import sys
import textwrap
from importlib.metadata import metadata
from pathlib import Path

from pumice.api.wire import Json
from pumice.install.crds import definitions
from pumice.install.installation import NAME, Installation, default_image
from pumice.install.rendering import render

_HEADER = "# Written by `make chart` from src/pumice/install. Change that, not this.\n"
_MORE_ARGUMENTS = """\
{{- if not .Values.controllers }}
- --no-controllers
{{- end }}
{{- range .Values.extraArgs }}
- {{ toJson . }}
{{- end }}
"""
# `helm upgrade --set ...` forgets the values that it is not given again, so no `config` means "as it is now". Helm
# refuses to take over a ConfigMap that it did not make, so such a one is left out.
_CONFIG_MAP = """\
{{- $stored := lookup "v1" "ConfigMap" .Release.Namespace "NAME" }}
{{- $release := dig "metadata" "annotations" "meta.helm.sh/release-name" "" $stored }}
{{- if or .Values.config (not $stored) (eq $release .Release.Name) }}
MANIFEST{{- end }}
"""
_OBJECT: Json = {"type": "object"}
_OBJECTS: Json = {"type": "array", "items": _OBJECT}
_VALUES: dict[str, tuple[str, Json]] = {
    "image": ("Built from the Dockerfile.", {"type": "string", "minLength": 1}),
    "imagePullSecrets": ("As in a pod.", _OBJECTS),
    "replicas": ("One leads, and the others stand by.", {"type": "integer", "minimum": 0}),
    "controllers": ("False leaves Jobs to an existing Volcano.", {"type": "boolean"}),
    "kueue": ("True lets pumice resume suspended jobs, which the preset `kueue` needs.", {"type": "boolean"}),
    "config": (
        "Each configuration's text, by file name. With none, the ConfigMap stays as it is.",
        {"type": ["object", "null"], "additionalProperties": {"type": "string"}},
    ),
    "extraArgs": ("More flags for `pumice run`.", {"type": "array", "items": {"type": "string"}}),
    "resources": ("As in a container.", _OBJECT),
    "securityContext": ("As in a pod. On OpenShift, set runAsUser and runAsGroup to null.", _OBJECT),
    "nodeSelector": ("As in a pod.", _OBJECT),
    "tolerations": ("As in a pod.", _OBJECTS),
}


def chart_files() -> dict[str, str]:
    installation = Installation("{{ .Release.Namespace }}", default_image())
    values: Json = {"controllers": True, "kueue": False, "config": {}, "extraArgs": []}

    def expose(parent: Json, field: str, absent: object = None) -> None:
        values[field] = parent.get(field, absent)
        parent[field] = f"VALUE({field})"

    deployment = installation.deployment()
    pod = deployment["spec"]["template"]["spec"]
    [container] = pod["containers"]
    expose(deployment["spec"], "replicas")
    expose(container, "image")
    expose(container, "resources")
    expose(pod, "imagePullSecrets", [])
    expose(pod, "securityContext")
    expose(pod, "nodeSelector", {})
    expose(pod, "tolerations", [])
    container["args"].append("MORE_ARGUMENTS")

    ours, volcanos = render(installation.controller_rights()), render(installation.volcano_rights())
    ours += "{{- if .Values.kueue }}\n" + render(installation.kueue_rights()) + "{{- end }}\n"
    controller_rights = "{{- if .Values.controllers }}\n" + ours + "{{- else }}\n" + volcanos + "{{- end }}\n"
    files = {
        "Chart.yaml": _document(_description()),
        "values.yaml": "".join(f"\n# {why}\n{_document({name: values[name]})}" for name, (why, _) in _VALUES.items()),
        "templates/scheduler-rights.yaml": render(installation.scheduler_rights()),
        "templates/controller-rights.yaml": controller_rights,
        "templates/user-roles.yaml": render(installation.user_roles()),
        "templates/admission.yaml": render(installation.admission()),
        "templates/config-map.yaml": _config_map_template(installation.config_map()),
        "templates/deployment.yaml": _template(deployment),
        **{f"crds/{each['metadata']['name']}.yaml": _document(each) for each in definitions()},
    }
    return {name: _HEADER + text for name, text in files.items()} | {"values.schema.json": _values_schema()}


def _config_map_template(config_map: Json) -> str:
    config_map["metadata"]["annotations"] = {"helm.sh/resource-policy": "keep"}  # through `helm uninstall`
    data = "{{ toJson (.Values.config | default $stored.data | default dict) }}"
    manifest = _document(config_map | {"data": "DATA"}).replace("DATA", data)
    return _CONFIG_MAP.replace("NAME", NAME).replace("MANIFEST", manifest)


def _description() -> Json:
    package = metadata(NAME)
    return {
        "apiVersion": "v2",
        "name": NAME,
        "description": package["Summary"],
        "version": package["Version"],
        "appVersion": package["Version"],
        "kubeVersion": ">=1.30.0-0",  # for ValidatingAdmissionPolicy, and CEL's optional fields and `format`
    }


def _values_schema() -> str:
    """With it, Helm refuses a misspelt value. It adds `global` itself when the chart is part of another."""
    known = {name: schema for name, (_, schema) in _VALUES.items()} | {"global": _OBJECT}
    return json.dumps(_OBJECT | {"additionalProperties": False, "properties": known}, indent=2) + "\n"


def _document(value: Json) -> str:
    return render([value]).removeprefix("---\n")


def _template(manifest: Json) -> str:
    text = re.sub(r"VALUE\((\w+)\)", r"{{ toJson .Values.\1 }}", _document(manifest))
    return re.sub(r"( *)- MORE_ARGUMENTS\n", lambda found: textwrap.indent(_MORE_ARGUMENTS, found[1]), text)


if __name__ == "__main__":
    for name, text in chart_files().items():
        path = Path(sys.argv[1], name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")

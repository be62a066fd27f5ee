"""Files as people save them give the result of a clean one, or a message that names the cause."""

import asyncio
import base64
import json
import subprocess
import textwrap

import pytest
import yaml

from pumice.api.errors import InputError
from pumice.live.kube.auth import Credentials
from pumice.live.kube.kubeconfig import Endpoint, Server, User, find_endpoint
from tests.support.cli import run
from tests.support.live import program
from tests.support.manifests import node, pod

OBJECTS = [node("n1"), node("n2", cpu=8), pod("web", annotations={"note": "café\ntwo\n"})]
YAML = yaml.safe_dump_all(OBJECTS, allow_unicode=True)
JSON = json.dumps({"apiVersion": "v1", "kind": "List", "items": OBJECTS}, indent="\t", sort_keys=True) + "\n"
CONFIG = "actions: allocate\ntiers:\n- plugins:\n  - name: predicates\n  - name: binpack\n"
KUBECONFIG = """\
current-context: c
contexts: [{name: c, context: {cluster: c, user: u}}]
users: [{name: u, user: {token: secret}}]
clusters:
- name: c
  cluster:
    server: https://127.0.0.1:1
    certificate-authority-data: aGVsbG8gdGhlcmU=
"""
WARNINGS = (
    "WARNING: Kubernetes configuration file is group-readable. This is insecure. Location: /home/me/.kube/config\n"
    "coalesce.go:237: warning: skipped value for a.b: Not a table.\n"
    "Warning: v1 Endpoints is deprecated in v1.33+; use discovery.k8s.io/v1 EndpointSlice\n"
    "Pulled: registry.example.com/charts/web:1.0.0\nDigest: sha256:abc\n"
)
SAVINGS = {
    "a byte order mark": lambda text: text.encode("utf-8-sig"),
    "two marks": lambda text: f"\ufeff{text}".encode("utf-8-sig"),
    "from PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 with no mark": lambda text: text.encode("utf-16-le"),
    "big-endian with no mark": lambda text: text.encode("utf-16-be"),
    "CR alone": lambda text: text.replace("\n", "\r").encode(),
    "no last line break": lambda text: text.rstrip().encode(),
    "empty documents": lambda text: f"---\n# nothing\n---\n{text}...\n---\n\n---\nnull\n---".encode(),
    "joined with cat": lambda text: f"# one\n---\n\ufeff{text}".encode(),
    "indented as a whole": lambda text: textwrap.indent(text, "  ").replace("  ---", "---").encode(),
    "with standard error": lambda text: (WARNINGS + text).replace("\n", "\r\n").encode(),
}


def explained(tmp_path, manifests, config=None):
    (tmp_path / "in").write_bytes(manifests)
    (tmp_path / "config").write_bytes(config or CONFIG.encode())
    return run("explain", "-o", "json", "-f", tmp_path / "in", "--config", tmp_path / "config")


@pytest.mark.parametrize("saving", SAVINGS)
def test_a_file_means_the_same_however_it_was_saved(tmp_path, saving):
    save, clean = SAVINGS[saving], explained(tmp_path, YAML.encode())
    (tmp_path / "plain").write_text(KUBECONFIG)
    (tmp_path / "saved").write_bytes(save(KUBECONFIG))

    assert clean.json()["pods"][0]["feasible"] == ["n1", "n2"]
    assert explained(tmp_path, save(YAML), save(CONFIG)) == explained(tmp_path, save(JSON)) == clean
    plain, saved = (find_endpoint(str(tmp_path / name)) for name in ("plain", "saved"))
    assert (saved.server, saved.user) == (plain.server, plain.user)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"```yaml\n{YAML}```\n", "in:1: has a Markdown fence"),
        (f"// made by hand\n{JSON}", "in:1: has a comment that neither JSON nor YAML allows"),
        (YAML.replace("kind: Pod", "<<<<<<< HEAD\nkind: Pod\n=======\n>>>>>>> b"), "merge conflict"),
        (YAML.replace("kind", "\x1b[36mkind\x1b[0m"), "in:2: has a terminal's colour codes"),
        (YAML.replace("\n  ", "\n\t"), "in:4: is indented with a tab"),
        (f"{WARNINGS}Error: chart not found\n", "a command that failed: Error: chart not found"),
        ("Error from server (Forbidden): nodes is forbidden\n", "a command that failed: Error from server"),
        (WARNINGS + YAML.replace("name: n1", "name: N1"), "in:11: Node N1: metadata.name"),
        ("PK\x03\x04", "is compressed"),
    ],
)
def test_what_cannot_be_read_is_told_by_its_cause(tmp_path, text, cause):
    done = explained(tmp_path, text.encode())

    assert done.status == 2
    assert cause in done.stderr


def test_an_old_code_page_is_refused_with_its_line(tmp_path):
    done = explained(tmp_path, "kind: Pod\n# für später\n".encode("cp1252"))

    assert done.status == 2
    assert "in:2: is not text in UTF-8 (at the byte 0xFC): save it as UTF-8" in done.stderr


def test_a_kind_in_wide_letters_is_not_skipped_in_silence(tmp_path):
    assert "did you mean Pod?" in explained(tmp_path, YAML.replace("Pod", "Ｐｏｄ").encode()).stderr


def test_all_that_helm_prints_can_be_piped_in(tmp_path):
    (tmp_path / "kubeconfig").write_text(KUBECONFIG)

    def helm(*arguments):
        command = [program("helm"), "--kubeconfig", "kubeconfig", *arguments]
        return subprocess.run(
            command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=True
        ).stdout

    helm("create", "web")
    clean = run("validate", "-f", "-", stdin=helm("template", "web", "web"))
    noisy = helm("install", "web", "web", "--dry-run=client", "--debug")

    assert b"NOTES:" in noisy
    assert clean.stdout.startswith("Valid: 3 objects")
    assert run("validate", "-f", "-", stdin=noisy) == clean


def test_a_token_file_may_come_from_powershell(tmp_path):
    (tmp_path / "token").write_text("secret\r\n", encoding="utf-16")
    endpoint = Endpoint(Server(), User(token_file=str(tmp_path / "token")), "default", "test")

    assert asyncio.run(Credentials(endpoint).current()).headers == (("Authorization", "Bearer secret"),)


def test_a_kubeconfig_may_wrap_its_base64(tmp_path):
    path, wrapped = tmp_path / "config", textwrap.indent(base64.encodebytes(b"x" * 200).decode(), " " * 6)

    path.write_text(KUBECONFIG.replace("aGVsbG8gdGhlcmU=\n", f"|\n{wrapped}"))
    assert find_endpoint(str(path)).server.certificate_authority_data == b"x" * 200

    path.write_text(KUBECONFIG.replace("aGVsbG8gdGhlcmU=", "DATA+OMITTED!"))
    with pytest.raises(InputError, match="certificate-authority-data: expected base64"):
        find_endpoint(str(path))


def test_yaml_pasted_from_a_web_page_gets_a_warning():
    text = "apiVersion: v1\nkind: Namespace\nmetadata:\n\xa0\xa0name: a\n"

    assert ":4: is indented with no-break spaces" in run("simulate", "-f", "-", stdin=text).stderr


NAMESPACE = "apiVersion: v1\nkind: Namespace\nmetadata:\n  name: a\n"
LIST = f"apiVersion: v1\nitems:\n- {textwrap.indent(NAMESPACE, '  ').lstrip()}kind: List\n"
VOLCANO = "actions: allocate\ntiers:\n- plugins:\n  - name: gang\n"
KUBE = "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n"
YUNIKORN = "partitions:\n- name: default\n  queues:\n  - name: root\n"


def held(text):
    return f"apiVersion: v1\nkind: ConfigMap\ndata:\n  a.conf: |\n{textwrap.indent(text, '    ')}"


@pytest.mark.parametrize(
    ("text", "line", "advice"),
    [
        pytest.param(NAMESPACE * 2, 5, "---", id="plain"),
        pytest.param(NAMESPACE + NAMESPACE.replace("name: a", "name: &anchor b"), 5, "---", id="with an anchor"),
        pytest.param(NAMESPACE + NAMESPACE.replace("kind", '"kind"'), 5, "---", id="with a quoted key"),
        pytest.param(textwrap.indent(NAMESPACE * 2, "  "), 5, "---", id="indented"),
        pytest.param(LIST * 2, 8, "---", id="two dumps"),
        pytest.param(LIST + NAMESPACE, 8, "---", id="a dump and a manifest"),
        pytest.param(
            LIST.replace("kind: List", f"{textwrap.indent(NAMESPACE, '  ')}kind: List"), 7, "dash", id="items"
        ),
    ],
)
def test_two_manifests_with_nothing_between_them_are_refused(text, line, advice):
    done = run("simulate", "-f", "-", stdin=text)

    assert done.status == 2
    assert f":{line}: 'apiVersion' is given twice" in done.stderr
    assert advice in done.stderr


@pytest.mark.parametrize(
    "text",
    [
        VOLCANO * 2,
        KUBE * 2,
        YUNIKORN * 2,
        VOLCANO + KUBE,
        KUBE + YUNIKORN,
        VOLCANO + "presets: [short-waits]\n",
        held(VOLCANO) * 2,
        held(VOLCANO * 2),
        held(VOLCANO + KUBE),
        held(KUBE) + VOLCANO,
    ],
)
def test_two_configurations_with_nothing_between_them_are_refused(text, tmp_path):
    (tmp_path / "config.yaml").write_text(text)

    done = run("simulate", "-f", "-", "--config", tmp_path / "config.yaml", stdin=NAMESPACE)

    assert done.status == 2
    assert "config.yaml" in done.stderr
    assert "put a line of ---" in done.stderr


def test_a_key_given_twice_within_one_manifest_is_read_as_kubectl_reads_it():
    text = "<<: {kind: Pod}\n" + NAMESPACE + "metadata:\n  name: b\n"

    objects = run("simulate", "-f", "-", "-o", "json", stdin=text).json()["objects"]

    assert [each["metadata"]["name"] for each in objects if each["kind"] == "Namespace"] == ["b"]

import json
import random

import pytest
import yaml

from pumice.api.errors import InputError
from pumice.api.manifests import parse_documents
from pumice.api.manifests.yaml_exact import load_exact
from pumice.api.manifests.yaml_text import load_fast

# What kubectl 1.34.3 makes of each.
MEANINGS = {
    **dict.fromkeys(["y", "Y", "yes", "On", "TRUE", "true"], True),
    **dict.fromkeys(["n", "NO", "off", "False"], False),
    **dict.fromkeys(["~", "null", "Null", "NULL"], None),
    **dict.fromkeys(["0644", "0o644", "0x1A4", "4_20", "+420", "420.0", "4.2e2", "0b110100100", "!!int '420'"], 420),
    **{text: text for text in ["1:30", "2026-01-02", "2026-01-02T03:04:05Z", "yEs", "tRUE", "nULL", "1.2.3", "500m"]},
    **{text: text for text in ["1e", "0x", "1e999", "inf", "nan", "e3", "=", "a#b", "-a", "a:b", "1Gi", "é", "+"]},
    "089": 89,
    "1e3": 1000,
    ".5": 0.5,
    "0.25": 0.25,
    "1.": 1,
    "-0": 0,
    "-7": -7,
    "1.10": 1.1,
    "0": 0,
    "'y'": "y",
    '"1"': "1",
    "!!str 1": "1",
    "!!binary aGk=": "hi",
    "!mine 1": "1",
    '"\\u00e9\\t"': "é\t",
    "{1: a, y: b, 0x10: c}": {"1": "a", "true": "b", "16": "c"},
    "{a: 1, a: 2}": {"a": 2},
    "[y, 010, a b]": [True, 8, "a b"],
    "[&a {k: 1}, *a]": [{"k": 1}, {"k": 1}],
    "{a: 1, <<: [{a: 2, b: 2}, {b: 3, c: 3}], c: 4}": {"a": 2, "b": 2, "c": 4},
}


def values(text):
    return [document.value for document in parse_documents(text, "f.yaml")]


@pytest.mark.parametrize("text", MEANINGS)
def test_yaml_means_what_it_means_to_kubectl(text):
    assert json.dumps(values(f"v: {text}\n")) == json.dumps([{"v": MEANINGS[text]}])


def random_document(rng):
    words = [*MEANINGS, *["word", "two words", "12", "{}", "[]", "a.b/c", '"q"', "[a, b]", "{a: b}"] * 20]

    def block(indent, depth):
        dash, lines = depth and rng.random() < 0.3, []
        for index in range(rng.randint(1, 3)):
            head = " " * indent + ("-" if dash else f"{rng.choice(words) if rng.random() < 0.1 else f'k{index}'}:")
            roll = rng.random()
            if roll < 0.3 and depth < 3:
                lines += [head, *block(indent + 2, depth + 1)]
            elif roll < 0.4:
                style = rng.choice(["|", "|-", ">", ">-", "|+", "a"])
                lines += [f"{head} {style}", *(" " * (indent + rng.choice([2, 2, 3])) + w for w in ("a", "", "b"))]
            else:
                lines.append(f"{head} {rng.choice(words)}{rng.choice(['', '', '', ' ', ' # note'])}")
        return lines

    text = "\n".join(block(0, 0))
    if rng.random() < 0.5:
        at = rng.randrange(len(text))
        text = text[:at] + rng.choice(["", *" \n\t:-#,[]{}'\"\\|>?.0_e"]) + text[at + rng.randrange(2) :]
    return text + "\n"


def test_the_fast_path_agrees_with_the_exact_one():
    rng, taken = random.Random(1), 0
    for _ in range(4000):
        text = random_document(rng)
        if (fast := load_fast(text)) is not None:
            taken += 1
            assert json.dumps(json.loads(fast)) == json.dumps(load_exact(text, 1)), text
    assert taken > 400


def test_a_list_read_item_by_item_is_the_same_list():
    whole = {"items": [{"a": "x\n- y\n", "b": [1, {"c": "no"}]}, {"d": 0.5}, "e", [1]], "kind": "List"}

    assert values(yaml.safe_dump(whole)) == [whole]
    assert values("items:\n- &a {k: 1}\n- *a\n") == [{"items": [{"k": 1}, {"k": 1}]}]


def test_empty_documents_are_dropped_and_lines_kept():
    text = "%YAML 1.1\n---\n# Source: chart\n---\n\na: 1\n...\n--- # next\nb:\n  c.d:\n  - 1\n  - 2\n---\n"

    first, second = parse_documents(text, "f.yaml")

    assert (first.line_of("a"), second.line_of("b.c.d[1]"), second.line_of("b.absent")) == (6, 12, 9)


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40))


@pytest.mark.parametrize(
    ("text", "told"),
    [
        pytest.param("a:\n\tb: 1\n", "f.yaml:2: is indented with a tab", id="tab"),
        pytest.param("a:\xa01\nb: 2\n", "f.yaml:1: has a no-break space", id="no-break space"),
        pytest.param("a: {{ .Values.a }}\n", "render it first", id="template"),
        pytest.param("a: &a [*a]\n", "needs a finished &a", id="alias of itself"),
        pytest.param("a: .inf\n", "put it in quotes", id="infinity"),
        pytest.param("a: b\nc: \x00\n", "f.yaml:2: is not valid YAML", id="control character"),
        pytest.param(BOMB, "aliases expand", id="aliases that multiply"),
        pytest.param("a: " + "[" * 5000 + "]" * 5000, "nested more than", id="deep YAML"),
        pytest.param('{"a":' * 5000 + "1" + "}" * 5000, "nested more than", id="deep JSON"),
        pytest.param('{"a": 1,\n"b" 2 3}', "f.yaml:2: is not valid JSON", id="malformed JSON"),
    ],
)
def test_unreadable_text(text, told):
    with pytest.raises(InputError, match=told):
        values(text)

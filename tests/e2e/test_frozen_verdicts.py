"""Holds what a user sees of known evidence to the files in tests/fixtures/verdicts.

After a change that is meant to alter a verdict, remake those files and read their diff:

    REMAKE_VERDICTS=1 python3 -m pytest tests/e2e/test_frozen_verdicts.py

Each case shows its exit code, the terminal's lines that tell of a fault or a gap, and the report's culprits. Checksums
stand for the whole of the terminal's text and of the JSON. The JSON may gain keys: only those in json-keys.txt count.
"""

import hashlib
import html
import json
import os
import re
from pathlib import Path

import pytest
from conftest import FIXTURES
from verdict_cases import CLUSTERS, RETESTS, STORED

FROZEN = FIXTURES / "verdicts"
KEYS = FROZEN / "json-keys.txt"
REMAKE = "REMAKE_VERDICTS" in os.environ
CASES = {"stored": STORED, "clusters": CLUSTERS, "retests": RETESTS}


@pytest.fixture(scope="module")
def json_keys():
    """As paths, such as "checks.status"."""
    keys = set() if REMAKE else set(KEYS.read_text().split())
    yield keys
    if REMAKE:
        KEYS.write_text("".join(f"{key}\n" for key in sorted(keys)))


@pytest.fixture(scope="module")
def frozen():
    """The text of each case, by its group and name."""
    texts = {}
    for group in CASES:
        pieces = [] if REMAKE else re.split(r"^### (.*)\n", (FROZEN / f"{group}.txt").read_text(), flags=re.M)
        texts[group] = dict(zip(pieces[1::2], pieces[2::2], strict=True))
    yield texts
    for group, cases in texts.items() if REMAKE else ():
        (FROZEN / f"{group}.txt").write_text("".join(f"### {name}\n{text}" for name, text in cases.items()))


def known_part(value, keys, path=""):
    """Without the keys that were added since, and without the last digits, which differ between compilers."""
    if isinstance(value, dict):
        if REMAKE:
            keys.update(path + key for key in value)
        return {key: known_part(each, keys, f"{path}{key}.") for key, each in value.items() if path + key in keys}
    if isinstance(value, list):
        return [known_part(each, keys, path) for each in value]
    return f"{round(value, 9):.5g}" if isinstance(value, float) else value


def checksum(text):
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def telling_lines(terminal):
    """Without the tables' rows, which the verdict's line sums up, and without the advice."""
    paragraphs = [text for text in terminal.split("\n\n") if not re.match(r"(Test|Check)  ", text)]
    lines = "\n".join(paragraphs).splitlines()
    return [line for line in lines if re.match(r"\S|  (Hosts:|Ranks:|Parts:|Reported by:|--exclude|scontrol)", line)]


def culprits_in(report):
    table = re.search(r"<h3>Every culprit</h3>.*?<tbody>(.*?)</tbody>", report, flags=re.S)
    rows = [re.findall(r"<td>(.*?)</td>", row) for row in table[1].strip().splitlines()] if table else []
    return [" | ".join(html.unescape(re.sub(r"<.*?>", "", cell)) for cell in row).strip(" |") for row in rows]


@pytest.mark.parametrize(("group", "name"), [(group, name) for group, cases in CASES.items() for name in cases])
def test_the_verdict_is_the_frozen_one(gpuaccept, frozen, json_keys, monkeypatch, tmp_path, group, name):
    monkeypatch.chdir(tmp_path)
    words = CASES[group][name]()
    done = gpuaccept("judge", *words, "--json", "verdict.json")
    assert done.returncode in (0, 3, 4), done.stderr
    verdict = known_part(json.loads(Path("verdict.json").read_text()), json_keys)
    checks = checksum(json.dumps(verdict.pop("checks")))
    lines = [
        f"exit {done.returncode}, terminal {checksum(done.stdout)}, "
        f"JSON's checks {checks}, its other keys {checksum(json.dumps(verdict))}",
        *telling_lines(done.stdout),
        *(f"Culprit: {row}" for row in culprits_in(gpuaccept("report", *words, "--output", "-").stdout)),
    ]
    text = "\n".join(lines) + "\n\n"
    if REMAKE:
        frozen[group][name] = text
    assert text == frozen[group][name]


def test_the_built_in_policy_is_the_frozen_one(gpuaccept):
    printed = gpuaccept("policy").stdout
    if REMAKE:
        (FROZEN / "policy.toml").write_text(printed)
    assert printed == (FROZEN / "policy.toml").read_text()

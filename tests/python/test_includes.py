"""Includes point only the way that the table in docs/architecture.md says."""

import re

import pytest
from helpers import ROOT

PUBLIC = "sprat"


def allowed_uses():
    """Each folder of src/, in the table's order, with those that it may use."""
    table = (ROOT / "docs/architecture.md").read_text().partition("| Folder | Its job | Uses |")[2].partition("\n\n")[0]
    rows = re.findall(r"^\| `(\w+)` \|[^|]*\|([^|]*)\|$", table, re.MULTILINE)
    return {folder: set(re.findall(r"`(\w+)`", uses)) for folder, uses in rows}


def includes(folder):
    """Each file under the folder, with the first part of each path that it includes."""
    for path in folder.rglob("*.[ch]"):
        for first in re.findall(r'^\s*#\s*include\s*["<]([^/">\n]+)/', path.read_text(), re.MULTILINE):
            yield path.relative_to(ROOT).as_posix(), first


def test_the_table_has_every_folder_and_no_cycle():
    earlier = set()
    for folder, uses in allowed_uses().items():
        assert uses <= earlier, folder
        earlier.add(folder)
    assert earlier == {path.name for path in (ROOT / "src").iterdir() if path.is_dir()}


def test_the_library_follows_the_table():
    table = allowed_uses()
    assert table
    for folder, uses in table.items():
        forbidden = {*table, ".."} - uses - {folder}
        assert [found for found in includes(ROOT / "src" / folder) if found[1] in forbidden] == []


@pytest.mark.parametrize("client", ["cli", "python", "examples", "include"])
def test_clients_use_the_public_headers_only(client):
    found = list(includes(ROOT / client))
    assert PUBLIC in {first for _, first in found}
    forbidden = {*allowed_uses(), "src", ".."} - ({"base"} if client == "cli" else set())
    assert [each for each in found if each[1] in forbidden] == []

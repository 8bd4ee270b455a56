"""Rules of the source tree that the import contracts cannot express."""

import ast
from collections import Counter
from pathlib import Path
from typing import get_args

import pytest

import pve_steward
from pve_steward.errors import ErrorCode
from pve_steward.pve.client.failures import TEXTS
from pve_steward.toolkit.registry import load_tools, tool

ROOT = Path(pve_steward.__file__).parent
FILES = [
    path.relative_to(ROOT)
    for path in ROOT.rglob("*")
    if path.is_file() and not {"simulator", "__pycache__"} & set(path.relative_to(ROOT).parts)
]


@pytest.fixture(scope="module")
def modules():
    return {path: list(ast.walk(ast.parse((ROOT / path).read_text()))) for path in FILES if path.suffix == ".py"}


def test_no_folder_has_more_than_twenty_files():
    sizes = Counter(path.parent for path in FILES)
    assert {folder: size for folder, size in sizes.items() if size > 20} == {}


def test_decisions_do_no_io(modules):
    """Every read of a cluster is awaited."""
    decisions = [path for path in modules if "decisions" in path.with_suffix("").parts]
    assert decisions
    assert [path for path in decisions if any(isinstance(node, ast.AsyncFunctionDef) for node in modules[path])] == []


def test_every_tools_module_declares_a_tool():
    declaring = {each.function.__module__ for each in load_tools("pve_steward").values()}
    parts = [path.with_suffix("").parts for path in FILES if path.suffix == ".py" and path.stem != "__init__"]
    assert {".".join(["pve_steward", *each]) for each in parts if "tools" in each} == declaring


def test_no_module_imports_a_private_name(modules):
    imports = [(path, node) for path, nodes in modules.items() for node in nodes if isinstance(node, ast.ImportFrom)]
    names = [(path, alias.name) for path, node in imports for alias in node.names]
    assert [(path, name) for path, name in names if name.startswith("_") and not name.endswith("__")] == []


def test_a_second_tool_of_the_same_name_is_an_error():
    first = load_tools("pve_steward")["list_guests"]

    async def list_guests(): ...

    with pytest.raises(ValueError, match="already declared the tool list_guests"):
        tool("guests", "A twin")(list_guests)
    assert load_tools("pve_steward")["list_guests"] is first


def test_every_error_code_is_given_to_some_error(modules):
    """The type checker holds the other direction. A code that is only compared or mapped does not count."""
    given = []
    for node in (node for nodes in modules.values() for node in nodes):
        if isinstance(node, ast.Call):
            given += [*node.args, *(keyword.value for keyword in node.keywords if keyword.arg == "code")]
        elif isinstance(node, ast.IfExp):
            given += [node.body, node.orelse]
        elif isinstance(node, ast.arguments):
            given += node.defaults
    codes = {node.value for node in given if isinstance(node, ast.Constant)}
    assert set(get_args(ErrorCode)) - codes - {code for _, code, _, _ in TEXTS} == set()

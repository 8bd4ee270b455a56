"""Every sentence of the source that names a tool, with a made-up value for each of its gaps."""

import ast
import re
from pathlib import Path

import pve_steward

SOURCE = Path(pve_steward.__file__).parent
# These speak to an assistant alone, or to nobody.
NOT_PRINTED = re.compile(r"simulator|selftest|server/|scripting/|config/|cli/|toolkit/selection|access/cures")
WHERE_NEXT_GOES = {"StewardError": 2, "ProxmoxError": 2, "invalid": 1, "not_found": 3, "bad_config": 1, "Finding": 4}


def sentences(tools):
    """Each with its file, and with whether it is written as a `next`."""
    names_a_tool = re.compile(rf"\b({'|'.join(tools)})\b")
    for file in sorted(SOURCE.rglob("*.py")):
        name, source = file.relative_to(SOURCE).as_posix(), file.read_text(encoding="utf-8")
        if not NOT_PRINTED.search(name) and any(tool in source for tool in tools):
            for text, is_next in _texts(ast.parse(source), False):
                if names_a_tool.search(text) and text not in tools:
                    yield name, text, is_next


def _texts(node, is_next):
    called = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
    if called == "about" or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        return
    if isinstance(node, ast.JoinedStr):
        yield "".join(part.value if isinstance(part, ast.Constant) else "100" for part in node.values), is_next
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield re.sub(r"\{\w+\}", "100", node.value), is_next
    else:
        named = ast.unparse(node.targets[0]) if isinstance(node, ast.Assign) else getattr(node, "arg", None) or ""
        place = WHERE_NEXT_GOES.get(called)
        for child in ast.iter_child_nodes(node):
            is_in_place = place is not None and child in node.args[place : place + 1]
            yield from _texts(child, is_next or is_in_place or named.lower().endswith("next"))

import ast
import re
from pathlib import Path

import fastrl

PACKAGE = Path(fastrl.__file__).parent
# A folder imports only from those before it.
LAYERS = [
    "ops",
    "files",
    "spaces",
    "buffers",
    "envs",
    "nets",
    "data",
    "engine",
    "runs",
    "agent",
    "algorithms",
    "cli",
]


def test_imports_run_one_way():
    for path in PACKAGE.glob("*/**/*.py"):
        own = LAYERS.index(path.relative_to(PACKAGE).parts[0])
        for imported in re.findall(r"from fastrl\.([a-z]\w*)", path.read_text()):
            assert LAYERS.index(imported) <= own, f"{path} imports {imported}"


def test_the_stub_names_what_the_extension_has():
    def names(node):
        return {
            getattr(x, "name", None)
            or getattr(getattr(x, "target", getattr(x, "targets", [None])[0]), "id", "_")
            for x in node.body
        }

    def public(found):
        return {name for name in found if not name.startswith("_")}

    stub = ast.parse((PACKAGE / "_core.pyi").read_text())
    assert public(names(stub)) == public(dir(fastrl._core))
    for node in stub.body:
        if isinstance(node, ast.ClassDef):
            assert public(names(node)) == public(dir(getattr(fastrl._core, node.name)))


def test_the_extension_does_not_link_libtorch():
    assert not re.search(
        rb"lib(torch|c10)\w*\.(so|dylib)", Path(fastrl._core.__file__).read_bytes()
    )

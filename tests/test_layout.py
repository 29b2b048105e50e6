"""The package's layers, read from its source."""

import ast
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "hgrec_jax"

# A part may import from its own row and from those below.
LAYERS = [
    ["__main__"],
    ["cli"],
    ["__init__"],
    ["plots", "testing", "extend"],
    ["studies"],
    ["training"],
    ["serving"],
    ["evaluation"],
    ["models"],
    ["layers", "losses", "optimizers", "devices"],
    ["graphs"],
    ["data"],
    ["files", "noise", "compile_cache"],
    ["errors"],
]
DEPTH = {part: depth for depth, row in enumerate(LAYERS) for part in row}
FILES = {path.relative_to(PACKAGE): ast.parse(path.read_text("utf-8")) for path in PACKAGE.rglob("*.py")}


def part_of(path):
    return path.parts[0].removesuffix(".py")


def imports(path):
    """The full name of all that a file imports, inside functions too."""
    for node in ast.walk(FILES[path]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parents = ["hgrec_jax", *path.parts][: -node.level] if node.level else []
            yield from (".".join(filter(None, [*parents, node.module, alias.name])) for alias in node.names)


def test_every_part_has_a_layer():
    parts = set(map(part_of, FILES))
    assert "graphs" in parts and parts <= DEPTH.keys()


def test_imports_point_down():
    upward = []
    for path in FILES:
        for name in imports(path):
            package, part, *_ = [*name.split("."), "__init__"]
            if package == "hgrec_jax" and DEPTH.get(part, DEPTH["__init__"]) < DEPTH[part_of(path)]:
                upward.append(f"{path} imports {name}")
    assert not upward


def test_one_file_imports_jax_sparse():
    found = {path for path in FILES for name in imports(path) if name.startswith("jax.experimental.sparse")}
    assert found == {Path("graphs/product.py")}

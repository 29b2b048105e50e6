"""The package's layers, read from its source."""

import ast
import graphlib
import re
from pathlib import Path

import hgrec_jax as hg

PACKAGE = Path(__file__).parents[2] / "hgrec_jax"

# A part may import from its own row and from those below.
LAYERS = [
    ["__main__"],
    ["cli"],
    ["server"],
    ["__init__"],
    ["plots", "testing", "extend"],
    ["auto", "nightly"],
    ["studies"],
    ["training"],
    ["serving"],
    ["storage"],
    ["evaluation"],
    ["scoring"],
    ["models"],
    ["layers", "losses", "optimizers", "devices"],
    ["graphs"],
    ["batching"],
    ["datasets"],
    ["protocols"],
    ["reading"],
    ["data"],
    ["fields", "files", "noise", "compiling", "compile_cache", "joining"],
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


def test_no_imports_form_a_circle():
    modules = {
        ".".join(["hgrec_jax", *path.with_suffix("").parts]).removesuffix(".__init__"): path for path in FILES
    }

    def module_of(name):
        return name if name in modules or not name else module_of(name.rpartition(".")[0])

    needs = {name: set(map(module_of, imports(path))) - {""} for name, path in modules.items()}
    assert "hgrec_jax.data.catalogue" in needs["hgrec_jax.data.interactions"]
    graphlib.TopologicalSorter(needs).prepare()  # it raises CycleError, which lists the circle


def test_shared_code_names_no_model_but_the_baselines_of_every_table():
    named = re.compile(rf"\b({'|'.join(set(hg.models.__all__) - {'Popularity', 'Repeat'})})\b")
    for path, tree in FILES.items():
        if part_of(path) not in ("models", "auto"):
            # A paper's files and its split go by the paper's name, in prose alone.
            in_prose = part_of(path) in ("datasets", "protocols")
            code = [node for node in ast.walk(tree) if isinstance(node, ast.Name | ast.Attribute | ast.alias)]
            assert not named.findall(" ".join(map(ast.unparse, code if in_prose else [tree]))), path

"""What shared code may know. `make lint` checks the package's layers."""

import ast
import graphlib
import re
from pathlib import Path

import grimp

import hgrec_jax as hg

PACKAGE = Path(__file__).parents[2] / "hgrec_jax"
FILES = {path.relative_to(PACKAGE).as_posix(): path.read_text("utf-8") for path in PACKAGE.rglob("*.py")}


def test_one_file_imports_jax_sparse():
    found = {name for name, text in FILES.items() if re.search(r"jax\.experimental(\.| import )sparse", text)}
    assert found == {"graphs/product.py"}


def test_no_imports_form_a_circle():
    graph = grimp.build_graph("hgrec_jax", cache_dir=None)
    needs = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "hgrec_jax.data.catalogue" in needs["hgrec_jax.data.interactions"]
    graphlib.TopologicalSorter(needs).prepare()  # it raises CycleError, which lists the circle


def test_shared_code_names_no_model_but_the_baselines_of_every_table():
    named = re.compile(rf"\b({'|'.join(set(hg.models.__all__) - {'Popularity', 'Repeat', 'ItemKNN'})})\b")
    for name, text in FILES.items():
        if not name.startswith(("models/", "storage/migrations")):
            tree = ast.parse(text)
            # A paper's files and its split go by the paper's name, in prose alone.
            in_prose = name.startswith(("datasets/", "splits/"))
            code = [node for node in ast.walk(tree) if isinstance(node, ast.Name | ast.Attribute | ast.alias)]
            assert not named.findall(" ".join(map(ast.unparse, code if in_prose else [tree]))), name

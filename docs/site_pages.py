"""MkDocs's hook for the pages that are made from the docstrings, from `--help` and from the top folder."""

import argparse
import inspect
import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files
from pymdownx.slugs import slugify

import hgrec_jax as hg
from hgrec_jax import extend, testing
from hgrec_jax.cli.arguments import parser
from hgrec_jax.evaluation.report import Report
from hgrec_jax.fields import fields_of
from hgrec_jax.serving.recommender import Recommender
from hgrec_jax.studies.comparison import Comparison
from hgrec_jax.training.result import Result

ROOT = Path(__file__).parents[1]
TOP_PAGES = {"README.md": "index.md", "CHANGELOG.md": "changelog.md", "CONTRIBUTING.md": "contributing.md"}


def on_config(config: Any) -> None:
    """Anchors as GitHub makes them, so that one link works in both places."""
    config.mdx_configs["toc"] = {"slugify": slugify(case="lower")}


def on_files(files: Files, config: object) -> Files:
    pages = {"reference.md": reference(), "commands.md": commands()}
    pages |= {page: (ROOT / name).read_text("utf-8") for name, page in TOP_PAGES.items()}
    pages |= {f"examples/{file.name}": file.read_text("utf-8") for file in ROOT.glob("examples/*.py")}
    for name, content in pages.items():
        files.append(File.generated(config, name, content=content))
    return files


def on_page_markdown(markdown: str, **_: object) -> str:
    """In the site, all pages lie in one folder."""
    return re.sub(
        r"\]\((?:\.\./|docs/)?([^)#]+)", lambda link: f"]({TOP_PAGES.get(link[1], link[1])}", markdown
    )


def reference() -> str:
    modules = [
        hg,
        *(own for name in hg.__all__ if inspect.ismodule(own := getattr(hg, name))),
        extend,
        testing,
    ]
    sections = {module.__name__: [getattr(module, name) for name in module.__all__] for module in modules}
    sections["What they return"] = [Recommender, Report, Result, Comparison]
    lines = ["# Functions and classes"]
    for title, values in sections.items():
        lines.append(f"## {title}")
        for value in values:
            if inspect.isclass(value) or inspect.isfunction(value):
                entry = f"::: {value.__module__}.{value.__name__}"
                lines.append(model_entry(entry, value) if title == "hgrec_jax.models" else entry)
    return "\n\n".join(lines)


def model_entry(entry: str, model: type[extend.Model]) -> str:
    """With its defaults, presets and ablations in place of its methods."""
    defaults = ", ".join(f"{name}={value!r}" for name, value in fields_of(model()).items())
    facts = [f"Fields: `{defaults}`", f"Tuned: `{model.tuned()}`"]
    for label, changes in model.ablations.items():
        facts.append(f"Ablation, {label}: `{changes}`")
    return f"{entry}\n    options: {{members: false}}\n\n" + "\n".join(f"- {fact}" for fact in facts)


def commands() -> str:
    (choices,) = (own.choices for own in parser()._actions if isinstance(own, argparse._SubParsersAction))
    helps = (f"## hgrec {name}\n\n```text\n{command.format_help()}```" for name, command in choices.items())
    return "\n\n".join(["# Commands", *helps])

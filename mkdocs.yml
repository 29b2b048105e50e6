site_name: hgrec_jax
strict: true
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
hooks: [docs/site_pages.py]
exclude_docs: |
  site_pages.py
  __pycache__
markdown_extensions: [tables, pymdownx.superfences]
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            filters: ["!^_"]
            docstring_options: {warnings: false}
nav:
  - index.md
  - Start here: [guide.md, research.md]
  - The papers: [selfgnn.md, dhcn.md, hyperrec.md, sht.md, hgcl.md]
  - Data and scores: [data.md, datasets.md, evaluation.md]
  - Models: [blending.md, own-model.md, devices.md]
  - In production: [recommending.md, serving.md, live.md, unattended.md]
  - Figures: [results.md, performance.md]
  - Reference: [api.md, reference.md, commands.md, saved-format.md, changelog.md]
  - Working on it: [architecture.md, contributing.md]

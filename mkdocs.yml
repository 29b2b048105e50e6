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
  - For engineers: [guide.md, blending.md, recommending.md, serving.md, live.md, unattended.md]
  - For researchers: [config.md, losses.md, transforms.md, evaluation.md, comparing.md, own-model.md]
  - The papers: [selfgnn.md, dhcn.md, hyperrec.md, sht.md, hgcl.md, baselines.md]
  - Data: [data.md, items.md, relations.md, splits.md, sessions.md]
  - Figures: [results.md, performance.md, devices.md]
  - Reference: [api.md, reference.md, commands.md, saved-format.md, glossary.md, changelog.md]
  - Working on it: [architecture.md, contributing.md]

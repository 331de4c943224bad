site_name: firstwords
site_dir: build/site
# The pages open from a folder, too, and load no fonts from the network.
use_directory_urls: false
theme:
  name: material
  font: false
  palette: {primary: blue grey}
  features: [content.code.copy, navigation.sections, search.highlight]

strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

exclude_docs: /hooks/
hooks: [docs/hooks/pages.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            separate_signature: true
            docstring_section_style: list
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}

nav:
  - Start: index.md
  - Learn:
      - tutorials/rearing.md
      - tutorials/babylm.md
      - tutorials/tagger.md
      - Glossary: glossary.md
      - Other tools: other-tools.md
      - A rearing study: rearing.md
      - A study of unmasking: unmasking.md
  - Do:
      - corpora.md
      - languages.md
      - training.md
      - recipes.md
      - curricula.md
      - exports.md
      - scoring.md
      - experiments.md
      - evaluation.md
      - finetuning.md
      - studies.md
      - statistics.md
      - babylm.md
      - troubleshooting.md
  - Look up:
      - reference/commands.md
      - reference/python.md
      - reference/recipe-keys.md
      - files.md
      - sameness.md
      - methods.md
      - benchmarks.md
  - Develop:
      - ARCHITECTURE.md
      - CONTRIBUTING.md

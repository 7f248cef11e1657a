site_name: Stagewise
site_description: Fast gradient boosting for real tables
use_directory_urls: false  # so that the site also opens from a folder
strict: true
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [scripts/live_docstrings.py]
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            filters: ["!^_"]
            inherited_members: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - index.md
  - Guides:
      - defaults.md
      - fitting.md
      - tuning.md
      - tables.md
      - command.md
      - losses.md
      - worked-examples.md
      - intervals.md
      - explaining.md
      - pictures.md
      - report.md
      - model-file.md
      - export.md
      - warm-start.md
      - other-tools.md
      - from-other-libraries.md
  - Methods:
      - how-boosting-works.md
      - algorithm.md
      - linear-leaves.md
      - family.md
  - Running:
      - threads-and-processes.md
      - streaming.md
      - dask.md
      - checkpoints.md
      - gpu.md
      - limits.md
      - benchmarks.md
  - Reference:
      - parameters.md
      - reference/boosting.md
      - reference/family.md
      - reference/losses.md
      - reference/plot.md
      - reference/other.md
  - Inside:
      - architecture.md
      - adding-a-loss.md
      - developing.md

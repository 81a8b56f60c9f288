site_name: ace-sbi
site_description: The Amortized Conditioning Engine for simulation-based inference
use_directory_urls: false

theme:
  name: readthedocs
  highlightjs: false

extra_css: [style.css]

nav:
  - Overview: index.md
  - Manual:
      - choosing.md
      - infer.md
      - inference.md
      - conditioning.md
      - groups.md
      - evidence.md
      - diagnosis.md
      - fields.md
      - optimization.md
      - images.md
      - engine.md
      - simulators.md
      - cluster.md
  - Background:
      - how-it-works.md
      - benchmarks.md
      - limits.md
      - files.md
      - extending.md
  - Reference:
      - reference/inference.md
      - reference/optimization.md
      - reference/images.md
      - reference/engine.md
      - reference/simulators.md
      - reference/plots.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            docstring_section_style: list
            filters: ["!^_", "!^restore$"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

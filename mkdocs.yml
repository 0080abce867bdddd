site_name: fedhpo
site_description: Tune the hyperparameters of federated learning from one YAML file
use_directory_urls: false  # so that the pages also open from the disk
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/site_hooks.py]
watch: [CONTRIBUTING.md, fedhpo]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # the site loads nothing from other hosts
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette: {primary: blue grey, accent: deep orange}
extra:
  generator: false
extra_css: [site.css]

markdown_extensions:
  - tables
  - toc: {permalink: true, toc_depth: 3}
  - pymdownx.escapeall
  - pymdownx.highlight
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/site_hooks.py:PublicNames]
            allow_inspection: false  # the compiled kernels would import torch
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            show_attribute_values: false
            separate_signature: true
            line_length: 80
            merge_init_into_class: true
            inherited_members: true
            members_order: source
            filters: ["!^_"]
            docstring_section_style: list
            docstring_options: {warn_missing_types: false, returns_multiple_items: false}

nav:
  - Home: index.md
  - Start:
      - getting-started.md
      - comparing.md
      - federatedscope.md
  - Data:
      - data.md
      - inputs.md
      - text.md
      - graphs.md
  - Training:
      - Models, metrics and early stopping: training.md
      - algorithms.md
      - personalizing.md
      - privacy.md
  - Tuning:
      - config.md
      - searching.md
      - schedulers.md
      - federated-tuning.md
      - objectives.md
      - performance.md
  - Results:
      - results.md
      - using.md
  - Your own code:
      - plugins.md
      - trainables.md
      - flower.md
      - trajectories.md
  - Reference:
      - commands.md
      - Config reference: config-reference.md
      - api.md
      - folder.md
      - limits.md
      - benchmarks.md
      - upgrading.md
  - Development:
      - architecture.md
      - contributing.md

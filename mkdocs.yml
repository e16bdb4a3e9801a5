site_name: girm
strict: true
use_directory_urls: false  # so that site/index.html opens from the disk
hooks: [scripts/manual/hooks.py]
validation: {omitted_files: warn, anchors: warn, unrecognized_links: warn, absolute_links: warn}

theme:
  name: material
  font: false  # the site loads nothing from elsewhere
  features: [content.code.copy, navigation.footer, navigation.sections]
extra_css: [style.css]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            filters: public  # a module's __all__, and a class's names without an underscore
            preload_modules: [study]
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_toc_entry: false
            show_source: false
            show_attribute_values: false

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

nav:
  - Overview: index.md
  - tutorial.md
  - How to:
      - protocol.md
      - data.md
      - networks.md
      - scripts.md
      - extending.md
      - trainers.md
      - penalty.md
      - running.md
      - clusters.md
      - gpu.md
      - report.md
      - auditing.md
      - python.md
      - your-results.md
  - Explanation:
      - findings.md
      - study.md
      - methods.md
      - statistics.md
      - reproductions.md
      - performance.md
      - architecture.md
  - Reference:
      - glossary.md
      - reference/protocol.md
      - reference/data.md
      - reference/networks.md
      - reference/methods.md
      - reference/command.md
      - Python API: reference/python.md
      - Extension API: reference/extend.md
      - records.md
      - reference/limits.md

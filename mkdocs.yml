site_name: mushin-py
site_description: Differentiable programs whose shapes mypy checks, on fused OpenCL kernels
strict: true
# So that the built site can be opened from the disk.
use_directory_urls: false
hooks: [docs/hooks.py]
exclude_docs: |
  /hooks.py
  __pycache__/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_attribute_values: false
            show_overloads: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Start:
      - index.md
      - from-pytorch.md
      - from-rust.md
  - Tensors:
      - kinds.md
      - operations.md
      - typing.md
  - Models:
      - layers.md
      - training.md
      - jit.md
      - checkpoints.md
      - language-models.md
      - distributed.md
      - export.md
  - Numerical computing:
      - derivatives.md
      - loops.md
      - linear-algebra.md
      - fft.md
      - sparse.md
      - custom-operations.md
  - Look-up:
      - devices.md
      - performance.md
      - accuracy.md
      - troubleshooting.md
      - reference.md
  - Development:
      - architecture.md
      - adding-an-operation.md

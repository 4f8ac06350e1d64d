site_name: anabranch
docs_dir: pages
use_directory_urls: false
not_in_nav: /rust/

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            # The native module has no source to read, and the package loads its parts lazily.
            force_inspection: true
            filters: ["!^_"]
            show_if_no_docstring: true
            show_root_toc_entry: false
            show_source: false
            show_bases: false

nav:
  - README.md
  - Start:
      - docs/install.md
      - docs/tutorial.md
      - docs/slow.md
  - Ways in:
      - docs/tensorflow.md
      - docs/onnx.md
      - docs/jax.md
      - docs/njit.md
      - docs/pytorch.md
      - docs/tracing.md
      - docs/rust.md
      - docs/c-api.md
  - Guides:
      - docs/gradients.md
      - docs/generation.md
      - docs/convert.md
      - docs/devices.md
      - docs/gpu.md
      - docs/ray.md
      - docs/performance.md
  - Reference:
      - docs/cli.md
      - docs/python.md
      - docs/formats.md
      - docs/semantics.md
      - docs/limits.md
      - docs/ops.md
      - docs/stablehlo.md
      - docs/functionalize.md
      - SECURITY.md
      - CHANGELOG.md
  - API:
      - reference/anabranch.md
      - reference/anabranch.numpy.md
      - reference/anabranch.numpy.fft.md
      - reference/anabranch.numpy.linalg.md
      - reference/anabranch.numpy.random.md
      - reference/anabranch.jax.md
      - reference/anabranch.torch.md
      - reference/anabranch.ray.md
      - The Rust crate: rust/anabranch/index.html
  - Inside:
      - docs/architecture.md
      - docs/ir.md
      - docs/fusion.md
      - docs/kernels.md
      - docs/development.md
      - CONTRIBUTING.md

site_name: zgrad
site_dir: build/site
strict: true
exclude_docs: "*.py"
use_directory_urls: false  # so that the site also opens from the disk
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # or it would fetch fonts from Google
  features: [content.code.copy, navigation.footer, navigation.sections]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options: {returns_multiple_items: false, returns_named_value: false}
            extensions: [docs/api_extension.py]
            filters: public
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_root_heading: true
            show_source: false

nav:
  - index.md
  - Tutorial:
      - tutorial/first-model.md
      - tutorial/first-fine-tune.md
  - How-to guides:
      - how-to/fine-tune.md
      - how-to/multilabel.md
      - how-to/regress.md
      - how-to/tag.md
      - how-to/mask.md
      - how-to/embed.md
      - how-to/preferences.md
      - how-to/tables.md
      - how-to/copybooks.md
      - how-to/python.md
      - how-to/follow-a-run.md
      - how-to/resume.md
      - how-to/export.md
      - how-to/pytorch-programs.md
      - how-to/onnx.md
      - how-to/save-memory.md
      - how-to/several-processes.md
      - how-to/compile.md
      - how-to/mixed-precision.md
      - how-to/check-gradients.md
      - how-to/ibm-z.md
  - Extending zgrad:
      - contributing.md
      - how-to/add-an-op.md
      - how-to/add-a-kernel.md
      - how-to/add-a-task.md
      - how-to/add-a-model-family.md
  - Explanation:
      - architecture.md
      - nnpa.md
      - numerics.md
      - performance.md
  - Reference:
      - reference/command-line.md
      - reference/tasks.md
      - reference/data-files.md
      - reference/tables.md
      - reference/copybooks.md
      - reference/models.md
      - reference/stored-formats.md
      - reference/limits.md
      - reference/differences.md
      - reference/beyond-pytorch.md
      - reference/distributed.md
      - reference/kernels.md
      - Python API:
          - reference/api/index.md
          - reference/api/training.md
          - reference/api/tabular.md
          - reference/api/models.md
          - reference/api/zgrad.md
          - reference/api/tensor.md
          - reference/api/autograd.md
          - reference/api/nn.md
          - reference/api/functional.md
          - reference/api/optim.md
          - reference/api/utils.md
          - reference/api/onnx.md
          - reference/api/compatibility.md
          - reference/api/math.md
          - reference/api/distributed.md
          - reference/api/backends.md

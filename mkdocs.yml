site_name: kernax
site_description: Kernel methods, clustering and bandits as pure JAX functions.
use_directory_urls: false  # So that site/index.html works without a server.
exclude_docs: |
  *.py
  __pycache__/

theme:
  name: material
  font: false  # Nothing is fetched, by the build or by the reader.
  features: [content.code.copy, navigation.sections]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

hooks: [docs/api/_hooks.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/api/_docstrings.py]
            # One entry of Args may describe several parameters.
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            docstring_section_style: list
            filters: ["!^_", "^__call__$"]
            group_by_category: false
            line_length: 88
            members_order: alphabetical
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_root_toc_entry: false
            show_source: false

nav:
  - index.md
  - Basics:
      - conventions.md
      - data.md
      - large_data.md
      - experiments.md
      - recipes.md
      - From scikit-learn: sklearn.md
      - textbook.md
  - Kernels:
      - kernels.md
      - rkhs.md
      - linalg.md
  - Methods:
      - svm.md
      - structured.md
      - regression.md
      - smoothing.md
      - gaussian_processes.md
      - risk.md
      - decomposition.md
      - stats.md
      - clustering.md
      - bandits.md
      - sweeps.md
      - policies.md
  - Tools:
      - plot.md
      - files.md
      - ecosystem.md
      - accelerators.md
      - devices.md
  - Notebooks:
      - notebooks/cross_validation.md
      - notebooks/lengthscales.md
      - notebooks/kmeans_in_training.md
      - notebooks/regret.md
      - notebooks/tuning.md
      - notebooks/molecules_and_dna.md
      - notebooks/mmd_power.md
      - notebooks/kernel_pca_and_spectral.md
  - Reference:
      - api/kernax.md
      - api/kernels.md
      - api/rkhs.md
      - api/linalg.md
      - api/svm.md
      - api/regression.md
      - api/risk.md
      - api/decomposition.md
      - api/stats.md
      - api/cluster.md
      - api/bandits.md
      - api/plot.md
      - api/sklearn.md
  - Project:
      - performance.md
      - architecture.md
      - development.md

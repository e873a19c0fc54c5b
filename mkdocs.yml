site_name: pmde
site_description: Linear stochastic differential equations as Gaussian priors for PyMC
use_directory_urls: false
exclude_docs: "*.py"

theme:
  name: readthedocs
  highlightjs: false # it would load from another host; Pygments colours the code instead
  navigation_depth: 2

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - How to:
      - Equations in time: time.md
      - Seasons and ARIMA: seasons.md
      - Inputs and units: identification.md
      - Doses and pharmacokinetics: dosing.md
      - Fields on grids and graphs: fields.md
      - Additive models: additive.md
      - Counts, binary and heavy-tailed data: likelihoods.md
      - The kernel view: kernels.md
      - Calibration and many fits: calibration.md
  - For any model:
      - Labels and calendars: labels.md
      - Samplers and installation: samplers.md
      - Checking and comparing: checking.md
      - What a fit means: dynamics.md
      - Examples: examples.md
      - Troubleshooting: troubleshooting.md
  - Reference:
      - pmde: api.md
      - pmde.kernels: api-kernels.md
      - pmde.sklearn: api-sklearn.md
      - Limits: limits.md
      - Benchmarks: benchmarks.md
  - Background:
      - Mathematics: mathematics.md
      - The paper, reproduced: paper.md
      - Architecture: architecture.md

# These fail a strict build too.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - toc:
      permalink: true
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences

watch: [pmde]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/comments.py]
            docstring_style: numpy
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

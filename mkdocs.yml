site_name: fastrl
site_description: Reinforcement learning for PyTorch with a compiled core
site_dir: build/site
use_directory_urls: false # so that the pages can be opened from the disk, with no server

theme:
  name: material
  font: false # the reader's own fonts, since the site loads nothing from outside
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
  features: [content.code.copy, navigation.footer, navigation.tabs, navigation.top, toc.follow]
extra:
  generator: false
extra_css: [tools/site.css]

exclude_docs: |
  /tools/*.py
  __pycache__/
not_in_nav: /source/
hooks: [docs/tools/source_pages.py]
watch: [fastrl]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - tables
  - toc:
      permalink: true
      toc_depth: 3
  - pymdownx.highlight
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false # the source is read, so the site builds without torch
            extensions: [docs/tools/public_api.py]
            docstring_section_style: list
            filters: ["!^_", "^__(call|getitem|iter|len)__$"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            line_length: 80
            show_bases: false
            show_docstring_attributes: false
            show_labels: false
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true

nav:
  - Start:
      - Overview: index.md
      - Installing: install.md
      - Your first ten minutes: tutorial.md
      - Choosing an algorithm: choosing.md
      - Coming from Stable-Baselines3: from-sb3.md
  - Guides:
      - Training and evaluating:
          - agents.md
          - runs.md
          - evaluation.md
          - tuning.md
      - Your task:
          - own-environment.md
          - actions.md
          - images.md
          - memory.md
          - hindsight.md
      - Learning from logs:
          - offline.md
          - datasets.md
          - estimates.md
          - fine-tuning.md
      - Your own code:
          - engines.md
          - changing.md
          - own-algorithm.md
          - kernels.md
      - More speed:
          - fast-environments.md
          - distributed.md
          - simulators.md
          - cuda.md
  - Algorithms:
      - options.md
      - On-policy:
          - What they share: on-policy.md
          - ppo.md
          - a2c.md
          - trpo.md
      - Off-policy:
          - What they share: off-policy.md
          - sac.md
          - td3.md
          - dqn.md
      - Offline:
          - iql.md
          - td3bc.md
          - cql.md
          - rebrac.md
          - bcq.md
          - bc.md
  - API:
      - api/agents.md
      - api/algorithms.md
      - api/data.md
      - api/evaluation.md
      - api/ops.md
      - api/authoring.md
  - Reference:
      - benchmarks.md
      - limits.md
      - formats.md
      - architecture.md

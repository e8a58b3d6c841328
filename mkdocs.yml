site_name: Sequoia
site_description: A benchmark framework for continual reinforcement learning, in PyTorch
strict: true
exclude_docs: /hooks/
watch: [sequoia, examples, tests/public_names.yaml]

nav:
  - Home: index.md
  - Tutorials:
      - tutorials/first-run.md
      - tutorials/your-method.md
      - tutorials/your-environment.md
      - tutorials/your-paper.md
  - How-to:
      - Run experiments:
          - how-to/stored-runs.md
          - how-to/bench.md
          - how-to/sweep.md
          - how-to/reproduce.md
          - how-to/cluster.md
          - how-to/analyse-runs.md
          - how-to/diagnostics.md
      - Extend Sequoia:
          - how-to/own-strategy.md
          - how-to/own-network.md
          - how-to/tensor-environments.md
          - how-to/own-benchmark.md
          - how-to/own-setting.md
          - how-to/from-sequoia.md
  - Reference:
      - Problems:
          - reference/settings.md
          - reference/benchmarks.md
          - reference/certificates.md
          - reference/environments.md
          - reference/grid-world.md
          - reference/minatar.md
          - reference/suites.md
          - reference/supervised.md
      - Methods:
          - reference/strategies.md
          - reference/ppo.md
          - reference/pqn.md
          - reference/appo.md
          - reference/off-policy.md
          - reference/sac.md
          - reference/dqn.md
          - reference/mbpo.md
          - reference/mapo.md
          - reference/sb3.md
          - reference/base-method.md
          - reference/networks.md
          - reference/actions-and-rewards.md
      - Runs and scores:
          - reference/command-line.md
          - reference/runs.md
          - reference/grids.md
          - reference/results.md
          - reference/metrics.md
          - reference/leaderboard.md
      - Interfaces:
          - reference/method-interface.md
          - reference/strategy-interface.md
          - reference/dynamics.md
          - reference/capture.md
          - reference/shards.md
          - reference/wrappers.md
      - reference/development.md
  # docs/hooks/api.py adds its pages here.
  - API:
      - reference/api/index.md
  - Results: results.md
  - Speed: performance.md

theme:
  name: material
  # The site loads nothing from other hosts.
  font: false
  icon:
    logo: material/pine-tree
  favicon: favicon.svg
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: teal
      accent: teal
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: teal
      accent: teal
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - navigation.tabs
    - toc.follow
extra_css: [site.css]

markdown_extensions:
  - attr_list
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

hooks:
  - docs/hooks/api.py
  - docs/hooks/outside_files.py

plugins:
  - search:
      # So that `lr` finds `--ppo.lr`, and `load_results` finds `load_results(folder)`.
      separator: '[\s\-,:=()\[\]"`/+]+|\.(?!\d)'
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false
            extensions: [docs/hooks/reading.py]
            docstring_section_style: list
            members_order: source
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true

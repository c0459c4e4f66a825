site_name: hf_cot
theme:
  name: readthedocs
  highlightjs: false
use_directory_urls: false
strict: true
exclude_docs: |
  *.py
  __pycache__/
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
extra_css: [tables.css]
nav:
  - Start:
      - index.md
      - concepts.md
  - How to:
      - how-to/first-study.md
      - how-to/datasets.md
      - how-to/own-data.md
      - how-to/mixtures.md
      - how-to/train.md
      - how-to/forms.md
      - how-to/noise.md
      - how-to/teachers.md
      - how-to/evaluate.md
      - how-to/sweeps.md
      - how-to/report.md
      - how-to/compare.md
      - how-to/analyses.md
      - how-to/audit.md
      - how-to/any-model.md
      - how-to/python.md
      - how-to/plugins.md
      - how-to/scale.md
      - how-to/hub.md
  - Results:
      - results/index.md
      - results/paper.md
      - results/noise.md
      - results/ood.md
      - results/tasks.md
      - results/functions.md
      - results/baselines.md
      - results/forms.md
      - results/transfer.md
      - results/methods.md
      - results/comparisons.md
      - results/robust.md
      - results/teachers.md
      - results/inside.md
      - results/importance.md
      - results/audit.md
      - results/real-data.md
      - results/performance.md
      - results/from-the-paper.md
  - Reference:
      - reference/commands.md
      - reference/training-flags.md
      - reference/sweep-file.md
      - reference/python.md
      - reference/task-protocols.md
      - reference/limits.md
  - Exact rules:
      - reference/datasets.md
      - reference/gym.md
      - reference/mixtures.md
      - reference/teachers.md
      - reference/files.md
      - reference/training.md
      - reference/forms.md
      - reference/methods.md
      - reference/measures.md
      - reference/baselines.md
      - reference/comparisons.md
      - reference/scoring.md
      - reference/analyses.md
      - reference/importance.md
      - reference/lens.md
      - reference/folders.md
      - reference/hub.md
  - For contributors:
      - architecture.md

site_name: commoncurve
site_description: One smooth curve common to many sites, with linear effects that differ by site.

theme:
  name: readthedocs
  highlightjs: false # It would be fetched from the network.

validation:
  omitted_files: warn
  anchors: warn

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - How to:
      - Data and files: files.md
      - Outcomes, weights and clusters: outcomes.md
      - Long tails and heaps: curves.md
      - Surveys and imputations: surveys.md
      - Time to an event: survival.md
      - Quantiles: quantiles.md
      - Curves by group: groups.md
      - Surfaces: surfaces.md
      - Delayed effects: lags.md
      - Random effects: random-effects.md
      - Tests: tests.md
      - Numbers for a paper: reporting.md
      - Plots and the report: figures.md
      - Wide data: wide-data.md
      - Genotypes and second tables: genotypes.md
      - Big data: big-data.md
      - Studies across institutions: studies.md
      - scikit-learn: scikit-learn.md
  - Background:
      - Methods: methods.md
      - Validation: validation.md
      - Does it match R: against-r.md
      - Coming from R: from-r.md
      - What a study discloses: disclosure.md
      - Reproducing the sources:
          - Findings and method: reproduction.md
          - The paper's figures: reproduction/paper.md
          - The talk's figures: reproduction/talk.md
      - Performance: performance.md
      - Design: design.md
  - Reference:
      - Python: reference.md
      - Command line: command-line.md

site_name: commoncurve
site_description: One smooth curve common to many sites, with linear effects that differ by site.

theme:
  name: material
  font: false # It would be fetched from the network.
  features: [content.code.copy, navigation.footer]

extra_css: [style.css]
hooks: [scripts/site_hooks.py]

markdown_extensions:
  - pymdownx.superfences
  - pymdownx.highlight
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            docstring_section_style: list
            filters: ["!^_", "!^(estimate|stacks|style)$"]
            heading_level: 2
            inherited_members: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

validation:
  omitted_files: warn
  anchors: warn

nav:
  - Start:
      - Install: index.md
      - Tutorial: tutorial.md
      - Coming from R: from-r.md
      - Common mistakes: mistakes.md
  - Guides:
      - How do I read my files?: files.md
      - Which model suits my outcome?: outcomes.md
      - How long until an event?: survival.md
      - How does a percentile change?: quantiles.md
      - What if the exposure is skewed?: curves.md
      - Does the curve differ by group?: groups.md
      - Do two exposures interact?: surfaces.md
      - Is the effect delayed?: lags.md
      - Is the curve real, and do sites agree?: tests.md
      - What if sites are small, or people return?: random-effects.md
      - What if I have a survey, or missing values?: surveys.md
      - Which numbers go in the paper?: reporting.md
      - How do I make the figures?: figures.md
      - How do I fit thousands of outcomes?: many-outcomes.md
      - How do I adjust for thousands of columns?: wide-data.md
      - How do I use genotype files?: genotypes.md
      - What if the data exceed memory?: big-data.md
      - What if sites cannot share rows?: studies.md
      - What does a study disclose?: disclosure.md
      - How do I use it in scikit-learn?: scikit-learn.md
  - Case studies:
      - Blood pressure after a stroke: cases/stroke.md
      - A dose-response paper from NHANES: cases/nhanes.md
      - Temperature and deaths: cases/temperature.md
      - Brain measures across scanners: cases/cortex.md
      - A private study of three hospitals: cases/network.md
  - Reference:
      - Formulas: formulas.md
      - Functions: reference.md
      - Results: results.md
      - Command line: command-line.md
      - What works with what: features.md
      - Fine print: fine-print.md
  - Methods:
      - The estimators: methods.md
      - Does it match R?: against-r.md
      - Can the intervals be trusted?:
          - What holds: validation.md
          - Families: validation/families.md
          - Curves and surfaces: validation/curves.md
          - Risks, margins and surveys: validation/margins.md
          - Random effects: validation/random-effects.md
          - Lags and many outcomes: validation/lags-and-many.md
          - Wide data: validation/wide-data.md
          - Studies: validation/studies.md
          - The sweep against R: validation/sweep.md
      - Reproducing the sources:
          - Findings and method: reproduction.md
          - The paper's figures: reproduction/paper.md
          - The talk's figures: reproduction/talk.md
      - Performance: performance.md
      - Design: design.md

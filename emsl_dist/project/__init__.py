"""The whole labelling job, with no argument parsing. `project.Project` is the way in.

- The folder: `folder`, `manifest`, `log`, `versions`, and `status` for `emsl info`.
- The samples: `building` reads them, through `data`, `ingest`, `edges` and `identity`. `columns`,
  `views` and `samples` give access to their own cells and pictures.
- The labels: `importing` writes them to the log, `answers` and `class_changes` read it, and
  `answer_tables` lists them. `hints`, `hint_reader` and `names` add guesses and class names.
- The fit: `fit` knows when the last one is stale, `fit_inputs` gathers what it is given,
  `labelling` runs it, and `layout` arranges its table.
- The questions: `suggest` writes those that `adviser` chooses for any graph, and `questions` for a
  project. `provenance` says which were asked at random.
- The checks: `estimate`, `review`, `giveaways`, `evaluate`, `audit` and `audit_draws`.
- New samples: `export` and the `export_` modules make a model, and `predict` and `model_inputs`
  use it.

`files/` runs the same steps on separate files.
"""

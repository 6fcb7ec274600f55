"""Audit a table of predictions by a person's answers to a random sample of it.

`sample` draws the rows and records the draw. `pooled` certifies all the predictions, and
`one_class` judges a single class. With separate files, `blank_table` writes the table to fill in
and `filled_table` certifies from it. A project keeps both in its log: see `project/audit.py`.
"""

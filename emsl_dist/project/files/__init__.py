"""The same steps for separate files: a graph store, tables of labels and a table of predictions.

Each module reads and checks a command's files, and then calls the code that a project uses.
The audit's is in `checking/audit/`.
"""

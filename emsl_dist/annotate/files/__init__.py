"""The page for a graph store and a table of labels, which it runs as a project of its own."""

"""A graph store from the user's own edges: a table of any length, or a matrix."""

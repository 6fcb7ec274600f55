"""The one way to label samples from outside the graph."""

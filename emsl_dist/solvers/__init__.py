"""The algorithms, each written once as a program for a team of blocks."""

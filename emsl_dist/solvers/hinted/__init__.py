"""Fits that also have class names or hints. See docs/hints.md.

The labels are fitted alone first. That fit then judges the names and the hints, which never judge
it, and held-out labels weigh what is left against it.
"""

"""Many classes at the cost of a few. docs/method.md gives the reasoning.

The classes are dealt into 32 buckets, so that those which share a bucket lie far apart. The solvers
work on the buckets as if these were the classes. At each row, a bucket then stands for whichever of
its classes has the nearest label: those 32 are the row's shortlist.
"""

"""Many classes at the cost of a few. docs/method.md gives the reasoning.

The classes are dealt into 32 lanes, so that those which share a lane lie far apart. The solvers
work on the lanes as if these were the classes. At each row, a lane then stands for whichever of
its classes has the nearest label: those 32 are the row's shortlist.
"""

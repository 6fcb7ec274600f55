"""The three steps of a run, which estimators and commands share: build, solve, write."""

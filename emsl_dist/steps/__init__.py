"""The steps that estimators and commands share: build, solve, refit, choose and write."""

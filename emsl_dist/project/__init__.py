"""The whole labelling job, with no argument parsing: for a project, or for separate files."""

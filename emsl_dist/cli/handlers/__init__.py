"""What the larger commands do, apart from their arguments so that `--help` imports little."""

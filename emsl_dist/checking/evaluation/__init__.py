"""Compare predictions with the truth: figures, their intervals, and an HTML report."""

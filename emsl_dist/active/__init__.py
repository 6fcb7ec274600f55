"""Active learning: MEGU (Huang, Liu, Liu, Wang and Lang) and its baselines."""

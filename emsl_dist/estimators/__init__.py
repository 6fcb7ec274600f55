"""The scikit-learn style interface."""

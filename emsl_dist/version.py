"""The release number, kept apart so that reading it imports nothing."""

__version__ = "0.3.0"

"""Strike the commands that write, and compare what they leave with undisturbed runs."""

"""From several annotators' votes to a consensus with a probability. See docs/annotators.md."""

"""The public names for images: `embed.EmbedJob` and `networks.load_classifier`."""

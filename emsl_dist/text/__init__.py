"""The public name for texts: `embed.TextEmbedJob`."""

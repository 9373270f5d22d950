"""The pure parts of a resume check."""

"""Private. Files that are written whole or not at all, and never hold a pickle."""

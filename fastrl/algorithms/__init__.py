"""Private. One file an algorithm: its config, its losses, its update."""

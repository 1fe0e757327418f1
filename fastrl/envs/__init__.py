"""Private. Making environments, stepping them, and the rollouts that result."""

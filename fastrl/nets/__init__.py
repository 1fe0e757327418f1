"""Private. Networks, distributions over actions, and the observation normaliser."""

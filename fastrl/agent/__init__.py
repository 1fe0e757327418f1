"""Private. What all agents share."""

"""Private. Ring storage, and the replay buffer on it."""

"""Private. Datasets: reading what people have logged, recording, and saving."""

"""Private. Evaluation, the run folder and the progress display. They know no algorithm."""

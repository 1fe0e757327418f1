"""One module a contender, with one function a task. Each takes a workload's settings."""

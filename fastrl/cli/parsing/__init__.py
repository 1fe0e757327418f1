"""Private. Each command's flags and help. Reading them imports no torch, NumPy or gymnasium."""

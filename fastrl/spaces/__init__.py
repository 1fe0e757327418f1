"""Private. How gymnasium's spaces map to arrays."""

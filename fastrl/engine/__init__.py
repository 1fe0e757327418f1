"""Private. The arithmetic of acting and updating: once in torch, and once natively."""

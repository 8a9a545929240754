"""Many trials at once, under any design."""

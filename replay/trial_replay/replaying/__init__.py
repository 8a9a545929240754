"""Recomputing π and q for every decision of a recorded trial."""

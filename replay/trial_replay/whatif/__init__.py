"""What another design would have done in a recorded trial."""

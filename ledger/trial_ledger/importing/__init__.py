"""From users' files to events."""

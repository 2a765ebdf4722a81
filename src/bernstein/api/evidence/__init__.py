"""Reading, verifying and administering evidence."""

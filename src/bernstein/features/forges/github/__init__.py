"""GitHub: pull requests, issues, checks and the App."""

"""Commands that set up a project and inspect its configuration."""

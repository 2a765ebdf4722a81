"""Setting up a project and inspecting its configuration."""

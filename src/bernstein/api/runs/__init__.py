"""Starting, controlling and inspecting runs."""

"""Scripts that adapt an agent to Bernstein. Each runs alone inside a sandbox, and imports nothing of Bernstein's."""

"""Self-evolution: what the log's tasks show, and what should follow from it. No model is asked."""

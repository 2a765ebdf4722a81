"""How other processes find a live run and send it commands."""

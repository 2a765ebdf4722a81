"""What a run needs in order to be a session: an agent on a terminal, and a person who decides what happens next."""

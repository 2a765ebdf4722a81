"""What a prompt draws on: skills, chunks of the committed files, and an earlier plan. All of it is lexical."""

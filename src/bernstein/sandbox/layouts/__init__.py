"""What Bernstein knows about the ways in which toolchains are installed. It reads files, and runs no program."""

"""Package managers and build tools, each described by one small file."""

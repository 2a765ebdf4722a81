"""Commands that read, verify and administer evidence."""

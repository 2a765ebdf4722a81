"""Views of verified records."""

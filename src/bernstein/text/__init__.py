"""Pure handling of untrusted text: showing it safely, finding secrets in it, and parsing it within limits."""

"""The model servers that the gateway calls, and the credentials that it adds to each call."""

"""Commands for forges and issue trackers."""

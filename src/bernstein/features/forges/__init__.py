"""Pull requests, issues and checks on code forges."""

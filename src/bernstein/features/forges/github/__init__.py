"""GitHub as a forge: its REST API, and the GitHub App that receives webhooks."""

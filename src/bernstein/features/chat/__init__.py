"""Commands from Telegram, Slack and Discord: one core, and one short file for each platform."""

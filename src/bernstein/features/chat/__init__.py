"""Chat commands from Telegram, Slack and Discord. `bot.py` is shared, and each platform has one short adapter."""

"""Summaries, tables and reports that present verified records to people and to other tools."""

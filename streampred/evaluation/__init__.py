"""Backtests, the evaluation protocols of the two papers, and trace inspection."""

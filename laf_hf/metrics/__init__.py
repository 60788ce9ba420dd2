"""Latency and quality as pure functions."""

"""Sending captions to Zoom, Teams and YouTube."""

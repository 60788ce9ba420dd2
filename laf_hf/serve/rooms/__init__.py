"""Rooms: one speaker, many viewers, and a stored log between them."""

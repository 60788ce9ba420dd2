"""The backend for our own network, which also runs every converted model."""

"""The WebSocket server and its page. Needs the `serve` extra."""

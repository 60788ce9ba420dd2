"""From a name, a folder or a stock object to a `Runtime`."""

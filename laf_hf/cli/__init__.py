"""The `laf` command, one file per subcommand."""

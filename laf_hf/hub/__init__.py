"""What a checkpoint needs in order to be shared."""

"""One module for each command, and the options and the context that the commands share."""

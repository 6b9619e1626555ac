"""The search for the conventions and mistakes that produce a logged loss value (`ce why`)."""

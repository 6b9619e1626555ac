"""Verification of a kernel's loss and gradient against a float64 reference (`ce check`)."""

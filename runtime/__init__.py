"""The host program and the back ends that run it."""

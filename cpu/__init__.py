"""CPU schedules, and the kernel IR as vector code."""

"""The kernel IR and its passes, the GPU schedules, and PTX."""

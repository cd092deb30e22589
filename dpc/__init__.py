"""A flattening compiler for nested, ragged data-parallel programs."""

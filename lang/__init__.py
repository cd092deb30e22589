"""The language: syntax, types, elaboration to the core IR, and the reference interpreter."""

"""From the typed tree to the core IR, by partial evaluation."""

"""From a syntax tree to a typed tree, in which modules are gone and names are resolved."""

"""From the core IR to segmented operations on flat buffers."""

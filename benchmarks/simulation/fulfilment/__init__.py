"""Orders that are reserved, charged and shipped, all or none, over days."""

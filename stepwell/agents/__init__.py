"""What a user writes an agent with. The public names are exported by `stepwell` itself."""

"""The types that cross a wire or are stored. This package imports nothing else of Stepwell."""

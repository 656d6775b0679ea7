"""The example agents on a real model: through Stepwell, and through a plain tool loop."""

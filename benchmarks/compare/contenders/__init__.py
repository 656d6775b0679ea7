"""The refund agent on each runtime. `lines.py` counts these files, so they hold no harness."""

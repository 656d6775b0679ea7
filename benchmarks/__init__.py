"""Measurements, and checks too slow or too large for the test suite."""

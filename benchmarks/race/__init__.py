"""Stepwell beside other durable agent runtimes, on the same task and servers."""

"""The HTTP API and the reviewers' pages. All but `settings` and `sessions` need the `console` extra."""

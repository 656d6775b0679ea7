"""A seeded simulation of whole runs in memory. `docs/internals/simulation.md` has the method."""

"""The limits that the manual states, at the limit and one past it.

The figures are written out, so that a changed constant fails here. `length/test_large.py` has the
32 MB result, 64 calls and 64 levels, and `test_sub_agents.py` the depth of sub-agents.
"""

"""How often the checks send back a true answer, and deliver a false one."""

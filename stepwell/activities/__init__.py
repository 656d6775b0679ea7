"""All that touches the world: the model, the gate, tools, guardrails, checks and recording."""

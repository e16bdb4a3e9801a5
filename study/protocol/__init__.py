"""The preregistration: its schema, and how a YAML file becomes one profile of it. No torch."""

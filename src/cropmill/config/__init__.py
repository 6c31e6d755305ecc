"""What was asked for: composing the config, its typed schema, idle keys, and whose code may run."""

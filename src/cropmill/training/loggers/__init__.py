"""Where logged figures go."""

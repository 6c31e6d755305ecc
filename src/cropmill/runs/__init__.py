"""Run folders, the processes that fill them, and what is stored there."""

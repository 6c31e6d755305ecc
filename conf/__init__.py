"""The built-in configuration, which Hydra finds as pkg://cropmill.conf."""

"""From an image file to upright 8-bit pixels."""

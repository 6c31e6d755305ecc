# For speed runs on small images (Jordan, 2024).
_target_: cropmill.models.whitening.WhiteningNet
widths: [64, 256, 256]

# ViT-S/14 with DINOv2's weights (Oquab et al., 2023), whose features suit new classes as they are. Sizes that are
# multiples of 14 waste nothing.
defaults: [timm, _self_]
name: vit_small_patch14_dinov2.lvd142m

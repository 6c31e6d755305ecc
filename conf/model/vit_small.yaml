# ViT-S/16. From scratch on small images, its patches shrink to an eighth of the side.
defaults: [timm, _self_]
name: vit_small_patch16_224

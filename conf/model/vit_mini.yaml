# A ViT of 2.7 million weights, for small images.
defaults: [timm, _self_]
name: vit_tiny_patch16_224
pretrained: false
depth: 6

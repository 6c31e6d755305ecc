# ViT-Ti/16. Its weights (Steiner et al., 2021) have seen ImageNet-21k, and suit new classes better than a ResNet's.
defaults: [timm, _self_]
name: vit_tiny_patch16_224.augreg_in21k_ft_in1k

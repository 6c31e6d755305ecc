# Any of torchvision's classifiers: model=torchvision model.name=mobilenet_v3_large.
_target_: cropmill.models.from_torchvision.torchvision_model
name: ???
pretrained: ${data.recipe.pretrained}

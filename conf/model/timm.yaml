# Any of timm's models: model=timm model.name=convnext_tiny. +model.<name>=... passes an argument to timm.
_target_: cropmill.models.from_timm.timm_model
name: ???
pretrained: ${data.recipe.pretrained}

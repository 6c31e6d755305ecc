defaults: [timm, _self_]
name: resnet18.a1_in1k
finetune_lr_scale: 4      # these weights are large, and barely move at the usual rates

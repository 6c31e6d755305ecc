_target_: shapes.one_layer
width: 8

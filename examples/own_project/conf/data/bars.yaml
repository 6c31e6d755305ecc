_target_: shapes.bars
count: 1000

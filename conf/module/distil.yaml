# Knowledge distillation (Hinton et al., 2015): module=distil module.teacher=<run folder>.
_target_: cropmill.training.distil.Distil
teacher: ???
temperature: 2.0
weight: 0.5               # of the teacher's loss; the labels' loss gets the rest

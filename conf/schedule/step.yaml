# A tenth at each third of the run.
name: step
_target_: nnfit.optim.schedules.step

"""Running a function of tensors faster, by recording its kernels once. `step.TracedStep` is the way in."""

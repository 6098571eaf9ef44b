"""Learning a `NonlinearModel`: its mean, its error bound, and linear models about its rest points."""

"""Growing one tree from codes, gradients and hessians."""

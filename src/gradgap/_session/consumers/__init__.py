"""What ``Session.gradients`` streams gradients to: a Gram matrix, or a fixed projection."""

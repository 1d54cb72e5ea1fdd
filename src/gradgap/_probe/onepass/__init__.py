"""Several chunks' gradients from one forward and one backward pass.

A small chunk does not fill the processor: the time goes into reading weights and starting kernels.
So chunks are run as one batch, and only the last step of the backward pass, from a layer's
gradient to its weights' gradient, is taken for each chunk on its own.
"""

"""What a CUDA graph is to a GPU: a function of tensors, run once and then repeated as its bare kernels.

record.py notes the kernels, with the quicker forms of substitutes.py. program.py drops those that no result
needs, fuses and reuses what it can, and writes the rest as one Python function. It needs no compiler.
"""

"""The memory of cuDNN's recurrent layers, as CSV. The null device cannot give it, so this needs a card or the recorder.

usage: python recurrent.py
"""

import itertools

import torch
from operators import leaf, measure

SHAPES = [(100, 32, 256, 256), (400, 16, 128, 512), (50, 256, 512, 128)]

print("cell,dtype,length,batch,features,hidden,layers,directions,dropout,training,forward,kept,backward")
for cell, dtype, shape, (layers, directions, dropout), training in itertools.product(
    ("LSTM", "GRU", "RNN"),
    ("float32", "float16"),
    SHAPES,
    ((1, 1, 0), (3, 1, 0), (2, 2, 0), (3, 1, 0.5)),
    (True, False),
):
    length, batch, features, hidden = shape
    kind = getattr(torch, dtype)
    module = getattr(torch.nn, cell)(features, hidden, layers, bidirectional=directions == 2, dropout=dropout)
    operands = [module.to("cuda", kind).train(training), leaf(length, batch, features, dtype=kind)]
    with torch.set_grad_enabled(training):
        figures = measure(lambda module, x: module(x), operands.copy)
    print(cell, dtype, *shape, layers, directions, dropout, training, *figures, sep=",", flush=True)

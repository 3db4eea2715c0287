"""A training loop of one's own, scored from Python.

python examples/own_loop.py data/modelnet-mpc 100
"""

import sys
from itertools import chain, islice, repeat

import torch
from tiny_network import TinyNetwork
from torch.utils.data import DataLoader

import mpc_bench

if __name__ == "__main__":
    data, steps, seed = sys.argv[1], int(sys.argv[2]), 0
    torch.manual_seed(seed)
    network = TinyNetwork()
    optimizer = torch.optim.Adam(network.parameters())
    loader = DataLoader(mpc_bench.load(data, task="zeroshot", split="train", seed=seed), batch_size=16, shuffle=True)
    epochs = chain.from_iterable(repeat(loader))
    for batch in islice(epochs, steps):
        optimizer.zero_grad()
        mpc_bench.chamfer_l1(network(batch["partial"], batch["image"]), batch["complete"]).mean().backward()
        optimizer.step()
    print(mpc_bench.evaluate(network, data, task="zeroshot", split="val", limit=256, training_seed=seed).mean)

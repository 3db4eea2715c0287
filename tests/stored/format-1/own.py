import torch


class Net(torch.nn.Module):
    def __init__(self, width=2):
        super().__init__()
        self.network = torch.nn.Sequential(torch.nn.Linear(3, width), torch.nn.Tanh(), torch.nn.Linear(width, 3))

    def forward(self, partial, image):
        return partial + self.network(partial) * image.mean(dim=(1, 2, 3))[:, None, None]

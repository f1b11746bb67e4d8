"""What `import torchvision` finds while `torch` means zgrad."""

from zgrad.compat.vision import load_torchvision

load_torchvision(__file__)

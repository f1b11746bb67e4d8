"""What `import torch` finds in a process whose parent has called `zgrad.install_as_torch`."""

from zgrad.compat.alias import redirect

redirect()

import torch
from torch.utils._python_dispatch import TorchDispatchMode


class HostTraffic(TorchDispatchMode):
    """Fails on what a CUDA graph cannot capture. Reading a meta tensor back fails by itself."""

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        result = operator(*arguments, **(keywords or {}))
        tensors = [t for t in torch.utils._pytree.tree_leaves([arguments, result]) if torch.is_tensor(t) and t.ndim]
        assert len({tensor.device for tensor in tensors}) <= 1, operator
        return result

"""Rows go through a few at a time, so that temporaries stay in cache and their memory stays bounded."""

import torch

CPU_AMPLITUDES = 1 << 19
GPU_AMPLITUDES = 1 << 25
NARROWEST = 6  # below this width a row's gate tables outweigh its state

# glibc keeps freed memory up to twice the largest block that it has seen freed. Without this untouched one, each
# chunk's temporaries go back to the system and fault in again, which costs a feature map 60% more time (AMD EPYC).
torch.empty(31 << 20, dtype=torch.uint8, device="cpu")


def rows_at_once(num_qubits: int, device: torch.device) -> int:
    return max(1, (CPU_AMPLITUDES if device.type == "cpu" else GPU_AMPLITUDES) >> max(num_qubits, NARROWEST))


def row_slices(rows: int, num_qubits: int, device: torch.device) -> list[slice]:
    step = rows_at_once(num_qubits, device)
    return [slice(start, start + step) for start in range(0, rows, step)]


def scratch_states(num_qubits: int, rows: int, device: torch.device) -> int:
    return 4 * min(rows, rows_at_once(num_qubits, device))

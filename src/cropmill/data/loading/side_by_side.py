"""Running a network on a CPU with a batch on each core.

Threads that share each layer spin while one of them gives way to a decoding thread.
"""

from collections.abc import Callable, Iterable, Iterator

import torch
from torch import Tensor

from cropmill.data.loading.loader import Batch
from cropmill.data.threads import ahead, thread_pool
from cropmill.system import usable_cores


def side_by_side[T](network: Callable[[Tensor], T], batches: Iterable[Batch]) -> Iterator[tuple[Batch, T]]:
    """Each batch with its output, in order, on as many cores as torch would use."""
    cores = min(torch.get_num_threads(), usable_cores())
    with thread_pool(cores) as pool:
        for batch, output in ahead(((batch, pool.submit(network, batch.images)) for batch in batches), 2 * cores):
            yield batch, output.result()

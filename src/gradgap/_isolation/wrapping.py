"""The datasets and samplers inside a dataset or a loader."""

from typing import Any

from torch.utils.data import BatchSampler, Dataset, Sampler


def with_wrapped(*sources: Any) -> list[Any]:
    """Datasets, loaders or samplers, and those that they wrap.

    Reading one can change it. Above all it may open a file on first use, so that each worker gets
    its own; left open by us, that file and its position would be shared by all workers.
    """
    found: dict[int, Any] = {}
    queue = list(sources)
    while queue:
        source = queue.pop()
        if id(source) in found:
            continue
        found[id(source)] = source
        for name, value in getattr(source, "__dict__", {}).items():
            items = value if type(value) in (list, tuple) and len(value) <= 1000 else [value]
            named = name.strip("_") in ("dataset", "datasets", "sampler", "batch_sampler")
            queue += [
                item
                for item in items
                if (named or isinstance(item, Dataset | Sampler | BatchSampler))
                and not isinstance(item, type)
            ]
    return list(found.values())

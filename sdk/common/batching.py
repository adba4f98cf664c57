"""Splitting a frame's faces into batches."""

# In faces. The limit bounds the memory of one network run.
MAX_BATCH_SIZE = 12


def split_into_batches(item_count: int, batch_size: int = MAX_BATCH_SIZE) -> list[slice]:
    return [slice(start, start + batch_size) for start in range(0, item_count, batch_size)]

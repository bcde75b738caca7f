from aliquot.sampling.blockwise import map_blocks, process_pool

__all__ = ["map_blocks", "process_pool"]

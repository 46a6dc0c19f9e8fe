from otelprof._guest.descriptors import Descriptor

def read_records(
    descriptors: list[Descriptor], page_size: int, until: int, max_pages: int
) -> tuple[list[tuple[int, int, bytes]], bool]: ...

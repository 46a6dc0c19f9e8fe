"""A Descriptor whose number the program has closed."""

import os

from otelprof._guest.descriptors import Descriptor


def test_a_closed_number_is_not_given_to_another_while_its_holder_may_still_use_it(tmp_path):
    with Descriptor.open(tmp_path / "first", os.O_RDWR | os.O_CREAT) as first:
        number = first.fileno()
        os.close(number)
        with Descriptor.open(tmp_path / "second", os.O_RDWR | os.O_CREAT) as second:
            assert second.fileno() != number
        assert not first.is_open


def test_opening_again_and_again_does_not_use_up_the_numbers(tmp_path):
    with Descriptor.open(tmp_path / "file", os.O_RDWR | os.O_CREAT) as file:
        file.reopen_from(tmp_path / "file", os.O_RDWR)
        numbers = set()
        for _ in range(100):
            numbers.add(number := file.fileno())
            os.close(number)
    assert len(numbers) < 10

from otelprof._guest.descriptors cimport Descriptor


cdef Descriptor take_if_room(int number)

cdef object _quick_enter(region, _)
cdef object _quick_exit(region, exception)

"""The one fork handler. It sees every fork, also those that C code makes without telling Python.

Such a fork copies the GIL as it stands, so a child whose parent had another thread in Python would hang. The handler
therefore lets our own threads come to rest first, and keeps them there until the fork is over.
"""

from otelprof._guest.cpython cimport holds_gil

cdef extern from "<pthread.h>":
    int pthread_atfork(void (*)() noexcept nogil, void (*)() noexcept nogil, void (*)() noexcept)

cdef extern from "Python.h" nogil:
    void* PyEval_SaveThread()
    void PyEval_RestoreThread(void*)

cdef extern from "<unistd.h>" nogil:
    """
    static __thread int is_our_thread, is_python_forking;
    #define atomic_add(p, n) __atomic_add_fetch(p, n, __ATOMIC_SEQ_CST)
    """
    int is_our_thread, is_python_forking
    int atomic_add(int*, int)
    int usleep(unsigned int)

cdef enum:
    MAX_ACTIONS = 4
    POLL_MICROSECONDS = 100
    POLLS = 300  # a thread that takes longer than this is waiting for the network, and not for the GIL

cdef uint64_t _generation = 0
cdef ChildAction _actions[MAX_ACTIONS]
cdef int _action_count = 0
cdef int _threads_at_work = 0
cdef int _forks_under_way = 0
cdef int _python_forks = 0


cdef uint64_t generation() noexcept nogil:
    """`count`, for code without the GIL."""
    return _generation


def count():
    """How many forks lie between the first process and this one."""
    return _generation


cdef void in_every_child(ChildAction action) noexcept:
    """`action` runs before the fork returns in the child, so it must call no Python and take no lock."""
    global _action_count
    _actions[_action_count] = action
    _action_count += 1


def note_python_fork(bint is_under_way):
    """Says that this thread is inside a fork that Python knows of, and repairs the GIL after."""
    global is_python_forking
    atomic_add(&_python_forks, is_under_way - is_python_forking)
    is_python_forking = is_under_way


def is_inside_python_fork():
    """Returns whether this thread is between Python's hooks before and after a fork."""
    return is_python_forking != 0


def is_another_thread_forking():
    """Returns whether any other thread is."""
    return _python_forks > is_python_forking


def note_thread_started():
    """Counts one more thread of ours. The starter calls it, so that no fork can come first."""
    atomic_add(&_threads_at_work, 1)


def note_thread_ended():
    """Takes back `note_thread_started`."""
    atomic_add(&_threads_at_work, -1)


def claim_thread():
    """Marks the calling thread as one of ours."""
    global is_our_thread
    is_our_thread = True


cpdef bint on_our_thread() noexcept:
    """Returns whether the calling thread is one of otelprof's."""
    return is_our_thread != 0


cdef void begin_waiting() noexcept nogil:
    """The calling thread will not ask for the GIL before `end_waiting`."""
    if is_our_thread:
        atomic_add(&_threads_at_work, -1)


cdef void end_waiting() noexcept nogil:
    """Takes back `begin_waiting`, once no fork is under way."""
    while is_our_thread:
        atomic_add(&_threads_at_work, 1)
        if not atomic_add(&_forks_under_way, 0):
            return
        atomic_add(&_threads_at_work, -1)
        usleep(POLL_MICROSECONDS)


cdef void _before_fork() noexcept nogil:
    cdef void* state = NULL
    cdef int polls = 0
    atomic_add(&_forks_under_way, 1)
    if is_python_forking or is_our_thread or not atomic_add(&_threads_at_work, 0):
        return
    if holds_gil():
        state = PyEval_SaveThread()
    while atomic_add(&_threads_at_work, 0) and polls < POLLS:
        usleep(POLL_MICROSECONDS)
        polls += 1
    if state != NULL:
        PyEval_RestoreThread(state)


cdef void _in_parent() noexcept nogil:
    atomic_add(&_forks_under_way, -1)


cdef void _in_child() noexcept:
    global _generation, _threads_at_work, _forks_under_way, _python_forks, is_our_thread
    _generation += 1
    _python_forks = is_python_forking
    _threads_at_work = _forks_under_way = is_our_thread = 0
    for index in range(_action_count):
        _actions[index]()


pthread_atfork(_before_fork, _in_parent, _in_child)

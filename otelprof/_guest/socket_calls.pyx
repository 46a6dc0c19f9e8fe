"""System calls on a non-blocking socket's Descriptor.

All but `wait` keep the GIL, so that no Python thread can come between the check of the number and its use.
"""

import os

from cpython.exc cimport PyErr_CheckSignals
from libc.errno cimport EAGAIN, ECONNABORTED, EINTR, errno

from otelprof._guest.descriptors cimport Descriptor
from otelprof._guest.forks cimport begin_waiting, end_waiting

cdef extern from "<poll.h>" nogil:
    """
    #include <sys/socket.h>
    #ifndef MSG_NOSIGNAL
    #define MSG_NOSIGNAL 0
    #endif
    """
    enum:
        POLLIN, POLLOUT, MSG_NOSIGNAL
    struct pollfd:
        int fd
        short events
        short revents
    int poll(pollfd*, unsigned long, int)
    int c_accept "accept"(int, void*, void*)
    ssize_t c_send "send"(int, const void*, size_t, int)
    ssize_t recv(int, void*, size_t, int)


def wait(Descriptor socket not None, bint to_write, double seconds):
    """Sleeps until the socket is ready, a signal comes or `seconds` have passed. Returns whether it is ready."""
    cdef pollfd wanted = pollfd(_number(socket), POLLOUT if to_write else POLLIN, 0)
    cdef int ready
    with nogil:
        begin_waiting()
        ready = poll(&wanted, 1, <int>(max(seconds, 0) * 1000 + 0.999))
        end_waiting()
    PyErr_CheckSignals()
    return ready > 0


def accept(Descriptor socket not None):
    """The next connection, or None if there is none yet."""
    cdef int number = c_accept(_number(socket), NULL, NULL)
    return Descriptor(number) if _has_succeeded(number) else None


def send(Descriptor socket not None, bytes data not None, size_t start):
    """Sends from `start` on. Returns how many bytes went, or None if there is no room yet."""
    cdef size_t size = len(data) - min(start, <size_t>len(data))
    cdef ssize_t count = c_send(_number(socket), <const char*>data + start, size, MSG_NOSIGNAL)
    return count if _has_succeeded(count) else None


def receive(Descriptor socket not None, size_t most):
    """The next bytes, or None if there are none yet."""
    cdef char[1 << 14] data
    cdef ssize_t count = recv(_number(socket), data, min(most, sizeof(data)), 0)
    return data[:count] if _has_succeeded(count) else None


cdef int _number(Descriptor socket) except -1:
    cdef int number = socket.get()
    if number < 0:
        raise OSError(ECONNABORTED, "The program has closed otelprof's socket")
    return number


cdef bint _has_succeeded(ssize_t result) except -1:
    cdef int code = errno
    if result < 0 and code != EAGAIN and code != EINTR:
        raise OSError(code, os.strerror(code))
    return result >= 0

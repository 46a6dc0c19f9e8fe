"""Keeping SIGTERM deadly while a Python handler stands in for the default action.

Python runs handlers only between bytecodes, so a main thread deep in a C call would outlive the signal. This wraps
Python's own C handler: it raises a flag for the background thread, and sets a timer that kills the process anyway.
"""

cdef extern from *:
    """
    #include <signal.h>
    #include <time.h>
    static struct sigaction python_action;
    static volatile sig_atomic_t signal_count;
    static time_t grace_seconds;
    #ifdef __linux__
    static timer_t timer;
    static pid_t timer_owner;
    #endif

    static void set_timer(long seconds) {
    #ifdef __linux__
        struct itimerspec when = {.it_value = {.tv_sec = seconds}};
        if (timer_owner == getpid())
            timer_settime(timer, 0, &when, NULL);
    #endif
    }

    static void on_sigterm(int number) {
        int saved = errno;
        struct sigaction by_default = {.sa_handler = SIG_DFL};
        sigaction(SIGTERM, &by_default, NULL);
        signal_count = 1;
    #ifdef __linux__
        if (timer_owner != getpid())  /* a child that has not yet put the default back */
            kill(getpid(), SIGTERM);
    #endif
        set_timer(grace_seconds);
        python_action.sa_handler(number);
        errno = saved;
    }

    static void wrap_handler(long seconds) {
        struct sigaction ours;
        sigaction(SIGTERM, NULL, &ours);
        if (ours.sa_handler == on_sigterm || ours.sa_handler == SIG_DFL || ours.sa_handler == SIG_IGN)
            return;
    #ifdef __linux__
        struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGTERM};
        if (timer_owner != getpid() && timer_create(CLOCK_MONOTONIC, &event, &timer) != 0)
            return;
        timer_owner = getpid();
    #endif
        grace_seconds = seconds;
        signal_count = 0;
        python_action = ours;
        ours.sa_handler = on_sigterm;
        sigaction(SIGTERM, &ours, NULL);
    }

    static void die_by_sigterm(void) {
        struct sigaction by_default = {.sa_handler = SIG_DFL};
        sigaction(SIGTERM, &by_default, NULL);
        kill(getpid(), SIGTERM);
    }
    """
    int signal_count
    void wrap_handler(long seconds)
    void set_timer(long seconds)
    void die_by_sigterm()


def guard(long grace_seconds):
    """Call after `signal.signal`. A later `signal.signal` undoes it."""
    wrap_handler(grace_seconds)


def postpone(long seconds):
    set_timer(seconds)


def note_signal():
    global signal_count
    signal_count = 1


def was_signalled():
    return signal_count != 0


def forget():
    global signal_count
    signal_count = 0


def die():
    """The default action, from any thread."""
    die_by_sigterm()

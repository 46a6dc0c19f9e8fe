/* The threads that have recorded: giving each a writer, and taking it back when the thread or the session ends. */
#include <errno.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/prctl.h>
#include <sys/syscall.h>
#endif

#include "native.h"

enum { CACHE_LINE = 64 };

__thread Thread *this_thread;
Thread handles; /* keeps the regions that belong to no thread */
bool otelprof_has_native_threads;

static Thread *threads;
static pthread_key_t exit_key;

static void release(Thread *thread) {
    end_open_frames(thread);
    close_perf(&thread->perf);
    if (thread->session)
        otelprof_give_back(thread->writer);
    thread->session = NULL;
}

static void on_thread_exit(void *ended) {
    DEFER_CANCELLATION;
    Thread *thread = ended;
    thread->is_inside = true;
    pthread_mutex_lock(&otelprof_mutex);
    release(thread);
    *(thread->previous ? &thread->previous->next : &threads) = thread->next;
    if (thread->next)
        thread->next->previous = thread->previous;
    pthread_mutex_unlock(&otelprof_mutex);
    this_thread = NULL;
    for (Frame *frame = thread->spare, *next; frame; frame = next) {
        next = frame->outer;
        free(frame->perf_before);
        free(frame);
    }
    free(thread);
}

static Thread *add_thread(void) {
    if (!otelprof_has_native_threads && pthread_key_create(&exit_key, on_thread_exit))
        return NULL;
    store_release(&otelprof_has_native_threads, true);
    Thread *thread = aligned_alloc(CACHE_LINE, (sizeof *thread / CACHE_LINE + 1) * CACHE_LINE);
    if (!thread)
        return NULL;
    *thread = (Thread){.is_inside = true, .error_number = &errno, .next = threads};
    if (threads)
        threads->previous = thread;
    pthread_setspecific(exit_key, thread);
    return this_thread = threads = thread;
}

/* A thread of Python's gets no name here, as its Python regions have a better one. */
static void describe(Thread *thread) {
    char name[16] = "";
    HostSpan host;
    Buffer fields;
#ifdef __linux__
    thread->id = syscall(SYS_gettid);
    if (!find_host_span || !find_host_span(&host))
        prctl(PR_GET_NAME, name);
#endif
    buffer_init(&fields);
    put_number_attribute(&fields, "thread.id", INT_VALUE, thread->id);
    if (*name)
        put_string_attribute(&fields, "thread.name", name);
    memcpy(thread->fields, fields.data, thread->fields_size = fields.size);
    thread->blob = otelprof_add_thread_blob(thread->session->spool, fields.data, fields.size);
}

/* The slow way in: a thread's first call in a session. It returns as `enter` does. */
Thread *bind_thread(void) {
    if (is_too_soon_to_try()) {
        if (this_thread)
            this_thread->is_inside = false;
        return NULL;
    }
    DEFER_CANCELLATION;
    int saved_error = errno;
    pthread_mutex_lock(&otelprof_mutex);
    Session *session = session_to_record_in();
    Thread *thread = this_thread ? this_thread : session ? add_thread() : NULL;
    if (thread) {
        thread->saved_error = saved_error;
        spin_lock(&thread->lock);
        if (session && !thread->session && (thread->writer = otelprof_take_writer(session->spool))) {
            thread->session = session;
            describe(thread);
        }
        if (!thread->session) {
            end_open_frames(thread); /* those from before a fork, whose ends it will not see */
            leave(thread);
            thread = NULL;
        }
    }
    pthread_mutex_unlock(&otelprof_mutex);
    errno = saved_error;
    return thread;
}

static void with_each_thread(void (*act)(Thread *)) {
    for (Thread *thread = threads;; thread = thread->next) {
        Thread *locked = thread ? thread : &handles;
        spin_lock(&locked->lock);
        if (act)
            act(locked);
        spin_unlock(&locked->lock);
        if (!thread)
            return;
    }
}

void release_threads(void) {
    with_each_thread(release);
}

/* Returns once every call that was under way has ended. */
void wait_for_threads(void) {
    with_each_thread(NULL);
}

static void disown(Thread *thread) {
    for (Frame *frame = thread->top; frame; frame = frame->outer) {
        if (frame->state == RECORDED) {
            release_site(frame->site);
            frame->state = DISOWNED;
        }
    }
}

/* Leaves them in the spool, for its adopter to end. */
void disown_open_regions(void) {
    with_each_thread(disown);
}

/* In a forked child. The others' memory is left as it is, since they may have been in the middle of anything. */
void keep_only_this_thread(void) {
    for (Thread *thread = threads; thread; thread = thread->next)
        close_perf(&thread->perf);
    handles = (Thread){0};
    if (!(threads = this_thread))
        return;
    threads->session = NULL;
    threads->previous = threads->next = NULL;
    disown(threads);
}

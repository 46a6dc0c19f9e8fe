/* Every use of what CPython keeps private: the thread state's fields, and the tree behind a contextvars.Context.
 * `make pythons` tests them on the oldest and the newest version.
 */
#ifndef OTELPROF_CPYTHON_H
#define OTELPROF_CPYTHON_H

#include <Python.h>

#if PY_VERSION_HEX < 0x030D0000
#define PyThreadState_GetUnchecked _PyThreadState_UncheckedGet
#define Py_IsFinalizing _Py_IsFinalizing
#define write_integer(number, bytes, size) _PyLong_AsByteArray((PyLongObject *)(number), (void *)(bytes), size, 1, 0)
#else
#define write_integer(number, bytes, size) PyLong_AsNativeBytes(number, bytes, size, Py_ASNATIVEBYTES_LITTLE_ENDIAN)
#endif

/* PyGILState_Check says yes to every thread once a subinterpreter has existed. */
static inline int holds_gil(void) {
    PyThreadState *running = PyThreadState_GetUnchecked();
    return running != NULL && running == PyGILState_GetThisThreadState();
}

#define thread_state_id() (PyThreadState_Get()->id)
#define running_context() ((void *)PyThreadState_Get()->context)

/* Bumped whenever the thread turns to another task or greenlet. */
#define context_switches() (PyThreadState_Get()->context_ver)

/* Each running generator or coroutine has an entry of its own on the thread's stack of exception states. */
#define running_frame() ((void *)PyThreadState_Get()->exc_info)
#define is_in_generator() (PyThreadState_Get()->exc_info->previous_item != NULL)

/* Before Python 3.12, a collection can start at any allocation. */
#define COLLECTS_ANYWHERE (PY_VERSION_HEX < 0x030C0000)
#define pause_collector() (COLLECTS_ANYWHERE && PyGC_Disable())
#define resume_collector(was_collecting) ((void)((was_collecting) && PyGC_Enable()))

/* These say whether a context variable's value can be changed in place with nobody able to tell.
 *
 * Setting a variable copies a tree of nodes, so that earlier copies of the context keep their values. If each link from
 * the running context down to the value is the only reference to its object, there is no such copy, no token and no
 * other holder. A weak reference is a holder too, though it is not counted.
 * The links are found as the collector finds them; should CPython change the tree, the answer is no.
 */
static inline int has_weak_references(PyObject *object) {
    Py_ssize_t offset = Py_TYPE(object)->tp_weaklistoffset;
    return offset != 0 && *(PyObject **)((char *)object + offset) != NULL;
}

static inline int is_unshared(PyObject *object) {
    return Py_REFCNT(object) == 1 && !has_weak_references(object);
}

static inline int is_tree_node(const char *type_name) {
    return type_name[0] == 'h' && type_name[1] == 'a' && type_name[2] == 'm' && type_name[3] == 't';
}

static inline int holds_alone(PyObject *node, void *value) {
    if (node == value)
        return 1;
    PyTypeObject *type = Py_TYPE(node);
    if (Py_REFCNT(node) != 1 || type->tp_traverse == NULL || !is_tree_node(type->tp_name))
        return 0;
    return type->tp_traverse(node, holds_alone, value);
}

static inline int is_only_in_running_context(PyObject *value) {
    PyObject *running = PyThreadState_Get()->context;
    return is_unshared(value) && running != NULL && Py_TYPE(running)->tp_traverse(running, holds_alone, value);
}

/* These read the calling thread's context without the GIL, and so touch no reference count. Only that thread can change
 * which context it runs in, or the variables there, so all that they reach stays alive. */
typedef struct {
    PyObject *wanted, *last_seen;
} Search;

/* A node shows the collector each value just before its key. */
static inline int finds_key(PyObject *node, void *state) {
    Search *search = state;
    if (node == search->wanted)
        return 1;
    if (is_tree_node(Py_TYPE(node)->tp_name))
        return Py_TYPE(node)->tp_traverse(node, finds_key, search);
    search->last_seen = node;
    return 0;
}

static inline PyThreadState *own_thread_state(void) {
    return Py_IsFinalizing() ? NULL : PyGILState_GetThisThreadState();
}

/* The item of the dict that a context variable holds, by the very key; or NULL. */
static inline PyObject *peek_at_item(PyThreadState *thread, PyObject *variable, PyObject *key) {
    Search search = {variable, NULL};
    PyObject *running = thread->context, *each, *value;
    /* A context shows the collector the one before it too, which is passed over as any value is. */
    if (!running || !Py_TYPE(running)->tp_traverse(running, finds_key, &search) || !PyDict_Check(search.last_seen))
        return NULL;
    for (Py_ssize_t position = 0; PyDict_Next(search.last_seen, &position, &each, &value);)
        if (each == key)
            return value;
    return NULL;
}

static inline int finds_instance(PyObject *member, void *state) {
    Search *search = state;
    if (Py_TYPE(member) == (PyTypeObject *)search->wanted) {
        search->last_seen = member;
        return 1;
    }
    if (search->last_seen || !PyDict_CheckExact(member))
        return 0;
    search->last_seen = member; /* the object's __dict__, and no other dict after it */
    return Py_TYPE(member)->tp_traverse(member, finds_instance, search);
}

/* The object's first attribute that has exactly this type; or NULL. */
static inline PyObject *peek_at_attribute(PyObject *object, PyObject *type) {
    Search search = {type, NULL};
    traverseproc traverse = Py_TYPE(object)->tp_traverse;
    return PyObject_IS_GC(object) && traverse(object, finds_instance, &search) ? search.last_seen : NULL;
}

/* What a free-threaded build needs in the GIL's place. With a GIL, none of it costs anything. */
#ifdef Py_GIL_DISABLED
#define IS_FREE_THREADED 1

/* Threads that share an object fight over its reference count, unless it has none. It is never freed then. */
static inline void make_immortal(PyObject *object) {
    if (object->ob_ref_local == _Py_IMMORTAL_REFCNT_LOCAL)
        return;
    if (PyObject_GC_IsTracked(object))
        PyObject_GC_UnTrack(object);
    __atomic_store_n(&object->ob_tid, 0, __ATOMIC_RELAXED);
    __atomic_store_n(&object->ob_ref_local, _Py_IMMORTAL_REFCNT_LOCAL, __ATOMIC_RELAXED);
}
#else
#define IS_FREE_THREADED 0
#define make_immortal(object) ((void)(object))
#endif

#endif

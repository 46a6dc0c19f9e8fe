/* Every use of what CPython keeps private: the thread state's fields, and the tree behind a contextvars.Context.
 * `make pythons` tests them on the oldest and the newest version.
 */
#include <Python.h>

#if PY_VERSION_HEX < 0x030D0000
#define PyThreadState_GetUnchecked _PyThreadState_UncheckedGet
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

/* The rest says whether a context variable's value can be changed in place with nobody able to tell.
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

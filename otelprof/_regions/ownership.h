/* Whether a context variable's value can be changed in place with nobody able to tell.
 *
 * Setting a variable copies a tree of nodes, so that earlier copies of the context keep their values. If each link from
 * the running context down to the value is the only reference to its object, there is no such copy, no token and no
 * other holder. The links are found as the collector finds them; should CPython change the tree, the answer is no.
 */
#include <Python.h>

static inline int is_tree_node(const char *type_name) {
    return type_name[0] == 'h' && type_name[1] == 'a' && type_name[2] == 'm' && type_name[3] == 't';
}

static int holds_alone(PyObject *node, void *value) {
    if (node == value)
        return 1;
    PyTypeObject *type = Py_TYPE(node);
    if (Py_REFCNT(node) != 1 || type->tp_traverse == NULL || !is_tree_node(type->tp_name))
        return 0;
    return type->tp_traverse(node, holds_alone, value);
}

#define running_context() ((void *)PyThreadState_Get()->context)

static int is_only_in_running_context(PyObject *value) {
    PyObject *running = PyThreadState_Get()->context;
    return Py_REFCNT(value) == 1 && running != NULL && Py_TYPE(running)->tp_traverse(running, holds_alone, value);
}

"""`ProfilingRegion`, and the code that makes, enters and leaves one. This is the hot path."""

import sys

from opentelemetry import trace
from opentelemetry.trace import SpanKind

cimport cython
from cpython.dict cimport PyDict_GetItem, PyDict_Size
from cpython.object cimport PyObject, PyTypeObject
from cpython.ref cimport Py_DECREF, Py_INCREF, Py_XDECREF
from libc.stdint cimport int64_t
from libc.string cimport memset

from otelprof._guest.cpython cimport IS_FREE_THREADED, is_in_generator, is_unshared, running_frame
from otelprof._regions.attributes cimport clean_text
from otelprof._regions.context cimport get_context, leave, make_current
from otelprof._regions.names cimport Site, Source
from otelprof._regions.parents cimport place
from otelprof._regions.recorder cimport Process, Recorder, current_recorder
from otelprof._regions.reentries cimport add_reentry, take_reentry
from otelprof._regions.span cimport (
    INERT, IS_ENTERED, IS_SURPLUS, IS_UNDER_THRESHOLD, MAY_SUSPEND, NEW, OPEN, SAMPLED, Extras, Span, enlist, extras_of,
    finish, has_variables, keep_after_all, note_exception, set_values,
)
from otelprof._spool.core cimport next_id
from otelprof._spool.layout cimport SPAN_KIND_SHIFT, monotonic_ns

from otelprof import _notices
from otelprof._regions import recorder as recorder_module

cdef extern from "Python.h":
    """
    #define set_constructor(type, function) ((type)->tp_vectorcall = (vectorcallfunc)(function))
    """
    void set_constructor(PyTypeObject*, object (*)(object, PyObject**, size_t, PyObject*))
    Py_ssize_t PyVectorcall_NARGS(size_t)

cdef extern from "bound.h":
    int quicken(
        PyTypeObject*, const char* name, object (*)(object, object), Py_ssize_t arguments, int (*)(PyObject*) noexcept
    ) except -1

cdef enum:
    MAX_SOURCES = 10000
    SPARE_REGIONS = 16

cdef Process process = recorder_module.process
cdef PyObject* spares[SPARE_REGIONS]
cdef int spare_count = 0
cdef dict sources = {}
cdef dict loaded_modules = sys.modules
cdef Py_ssize_t modules_seen = 0
cdef bint greenlet_seen = False


cdef class ProfilingRegion(Span):
    """ProfilingRegion(name=None, group=None, *, attributes=None, kind=None, links=None, context=None, new_trace=False)

    A timed scope: a span, a histogram sample and a slice on the timeline. Use it in `with` or `async with`, or as a
    decorator. With no name, it is named after its place in the source.
    """

    cdef object __weakref__  # here and not in Span, so that weak references are cleared before __dealloc__ can warn

    def __init__(
        self, name=None, group=None, *, attributes=None, kind=None, links=None, context=None, bint new_trace=False
    ):
        self.name_given, self.group_given, self.attributes_given = name, group, attributes
        if kind is not None:
            if isinstance(kind, SpanKind):
                self.region.record.flags = <int>kind.value << SPAN_KIND_SHIFT
            else:
                _notices.warn(f"kind must be an opentelemetry.trace.SpanKind, not {clean_text(kind)!r}; using INTERNAL")
        if context is not None and not isinstance(context, dict):
            _notices.warn(
                f"context must be an OpenTelemetry Context, not {type(context).__name__}, and is ignored; "
                "make one with opentelemetry.trace.set_span_in_context"
            )
            context = None
        if links is not None or context is not None or new_trace:
            extras = extras_of(self)
            extras.links_given, extras.context_given, extras.new_trace = _listed(links), context, new_trace

    def __dealloc__(self):
        if self.state == NEW and _notices is not None:
            name = self.name_given if type(self.name_given) is str else "..."
            _notices.warn(f"ProfilingRegion({name[:80]!r}) was never entered; use it in `with`, or as a decorator")

    def __repr__(self):
        return f"<{type(self).__name__} {self.name!r}>"

    def __enter__(self):
        return _enter(self)

    def __exit__(self, exception_type, exception, traceback):
        _exit(self, exception)

    def __aenter__(self):
        return Ready(_enter(self))

    def __aexit__(self, exception_type, exception, traceback):
        _exit(self, exception)
        return Ready(None)

    def start(self):
        """Starts the region without making it current, and returns the handle whose `end()` ends it."""
        with cython.critical_section(self):
            if self.state == NEW:
                self.marks |= MAY_SUSPEND
                self.frame = NULL
                _begin(self)
                return self
        return ProfilingRegion.start(self._again())

    def __call__(self, function):
        from otelprof._regions.decorators import decorate

        if self.state == NEW:
            self.state = INERT
        return decorate(self, function)

    def __reduce__(self):
        """Pickles only the region's arguments, so that a decorated function can be sent to another process."""
        cdef Extras extras = self.extras or Extras()
        options = {"attributes": self.attributes_given, "kind": self.kind, "links": extras.links_given}
        options.update(context=extras.context_given, new_trace=extras.new_trace)
        return _unpickle, (type(self), self.name_given, self.group_given, options, extras.annotations)

    def _pattern_for(self, name, function, path, line):
        """Returns a region to copy at each call of a function, named after it unless this one has a name."""
        cdef ProfilingRegion pattern = self._again()
        pattern.state = INERT
        if pattern.name_given is None:
            pattern.name_given = Source(name, function, path, line)
        return pattern

    def _would_record(self):
        """Returns whether entering this region would record it. A new region that would not is switched off."""
        if self.state != NEW:
            return self.state == OPEN
        cdef Recorder recorder = current_recorder(process)
        if recorder is None or recorder.header.paused:
            self.state = INERT
        elif not recorder.names.site(self.name_given, self.group_given).is_selected:
            self.state = INERT
        return self.state == NEW

    cpdef ProfilingRegion _again(self):
        """Returns a new region with the same arguments."""
        cdef ProfilingRegion copy
        if type(self) is ProfilingRegion:
            copy = _new_region()
        else:
            copy = type(self).__new__(type(self))
        copy.name_given, copy.group_given = self.name_given, self.group_given
        copy.attributes_given = self.attributes_given
        copy.region.record.flags = self.region.record.flags & 7 << SPAN_KIND_SHIFT
        cdef Extras given = self.extras
        if given is not None and (
            given.links_given or given.context_given is not None or given.new_trace or given.annotations is not None
        ):
            extras = extras_of(copy)
            extras.links_given, extras.context_given = given.links_given, given.context_given
            extras.new_trace, extras.annotations = given.new_trace, given.annotations
        return copy


cdef class ScopedProfiling(ProfilingRegion):
    """ScopedProfiling(name, color=None, category=None, payload=None)

    A region with NVTX's three annotations.
    """

    def __init__(self, name=None, color=None, category=None, payload=None, *, group=None, **options):
        ProfilingRegion.__init__(self, name, group, **options)
        if color is not None or category is not None or payload is not None:
            extras_of(self).annotations = (color, category, payload)


@cython.final
@cython.freelist(4)
cdef class Ready:
    """An awaitable that has its result already, so that `async with` never gives way to another task."""

    cdef object result

    def __cinit__(self, result):
        self.result = result

    def __await__(self):
        return self

    def __iter__(self):
        return self

    def __next__(self):
        raise StopIteration(self.result)


cdef object _construct(cls, PyObject** args, size_t flags, PyObject* keywords):
    """Makes a region when the class is called. It needs no argument tuple, and lets the bare class be a decorator."""
    cdef Py_ssize_t count = PyVectorcall_NARGS(flags), index
    cdef ProfilingRegion region
    if cls is ProfilingRegion and 1 <= count <= 2 and type(<object>args[0]) is str and (
        keywords == NULL or (len(<tuple>keywords) == 1 and (<tuple>keywords)[0] is "attributes")
    ):
        region = _new_region()
        region.name_given, region.group_given = <object>args[0], <object>args[1] if count == 2 else None
        if keywords != NULL:
            region.attributes_given = <object>args[count]
        return region
    positional = [<object>args[index] for index in range(count)]
    named = {}
    if keywords != NULL:
        for index in range(len(<tuple>keywords)):
            named[(<tuple>keywords)[index]] = <object>args[count + index]
    if count == 1 and not named and (callable(positional[0]) or hasattr(type(positional[0]), "__get__")):
        return cls()(positional[0])
    region = cls.__new__(cls)
    region.state = INERT  # if the arguments are wrong, the error is enough
    try:
        region.__init__(*positional, **named)
    except TypeError as error:
        raise TypeError(f"{cls.__name__}: {error}; your own values go in attributes={{...}}") from None
    region.state = NEW
    return region


set_constructor(<PyTypeObject*>ProfilingRegion, _construct)
set_constructor(<PyTypeObject*>ScopedProfiling, _construct)
quicken(<PyTypeObject*>ProfilingRegion, "__enter__", _quick_enter, 0, _is_acyclic)
quicken(<PyTypeObject*>ProfilingRegion, "__exit__", _quick_exit, 3, _is_acyclic)
trace.Span.register(ProfilingRegion)


def _unpickle(cls, name, group, options, annotations):
    cdef ProfilingRegion region = cls.__new__(cls)
    ProfilingRegion.__init__(region, name, group, **options)
    region.state = INERT
    if annotations is not None:
        extras = extras_of(region)
        extras.annotations = annotations
    return region


cdef list _listed(links):
    try:
        return None if links is None else list(links)
    except Exception:
        _notices.warn(f"links must be a list of opentelemetry.trace.Link, not {type(links).__name__}; they are ignored")


cdef inline ProfilingRegion _enter(ProfilingRegion region):
    with cython.critical_section(region):
        if region.state != NEW:
            return _enter_again(region)
        region.frame = running_frame()
        if _begin(region):
            make_current(region)
    return region


cdef ProfilingRegion _enter_again(ProfilingRegion region):
    """Enters a region that was started or entered before: in a loop, by recursion or on another thread."""
    if region.state == OPEN and region.frame == NULL:  # a handle, which `with` ends as it would an SDK span
        region.frame = running_frame()
        make_current(region)
        return region
    cdef ProfilingRegion reentry = region._again()
    reentry.frame = running_frame()
    add_reentry(region, reentry)
    return _enter(reentry)


cdef inline int _exit(Span region, exception) except -1:
    if region.extras is None:
        return _end(region, exception)
    with cython.critical_section(region):
        reentry = take_reentry(region, running_frame())
    return _end(reentry, exception)


cdef inline int _end(Span region, exception) except -1:
    cdef int64_t now
    with cython.critical_section(region):
        try:
            if region.state == OPEN:
                now = monotonic_ns()
                try:
                    if exception is not None:
                        note_exception(region, exception)
                finally:
                    finish(region, now + region.epoch_offset)
            elif region.state == INERT:
                region.frame = NULL  # a later frame may have the same address
        finally:
            if region.marks & IS_ENTERED:
                leave(region)
    _keep_for_reuse(region)
    return 0


cdef inline void _keep_for_reuse(Span region) noexcept:
    """Keeps an exited region as a spare, since allocating and freeing one is a third of its cost.

    Its `with` still holds it, so `_new_region` checks that nobody does before it is used again.
    """
    global spare_count
    if IS_FREE_THREADED or region.marks & ~MAY_SUSPEND or region.outer_span is not None or has_variables(region):
        return
    if spare_count < SPARE_REGIONS and _is_acyclic(<PyObject*>region):
        Py_INCREF(region)
        spares[spare_count] = <PyObject*>region
        spare_count += 1


cdef inline ProfilingRegion _new_region():
    global spare_count
    cdef ProfilingRegion region
    while not IS_FREE_THREADED and spare_count:
        spare_count -= 1
        if not is_unshared(spares[spare_count]) or has_variables(<Span>spares[spare_count]):
            Py_XDECREF(spares[spare_count])
            continue
        region = <ProfilingRegion>spares[spare_count]
        Py_DECREF(region)
        if region.site is not None or region.extras is not None:
            memset(&region.region, 0, sizeof(region.region))
            region.values = region.site = region.extras = None
            region.trace_flags = region.status_code = region.is_spared = 0
            region.open_children = region.native_children = 0
        region.state = region.marks = region.region.record.flags = 0
        return region
    return ProfilingRegion.__new__(ProfilingRegion)


cdef int _is_acyclic(PyObject* region) noexcept:
    """Returns whether the region holds none of the user's objects, whose lives a spare must not lengthen."""
    return (
        type(<object>region) is ProfilingRegion
        and (<Span>region).attributes_given is None
        and (<Span>region).extras is None
        and (type((<Span>region).name_given) is str or type((<Span>region).name_given) is Source)
        and ((<Span>region).group_given is None or type((<Span>region).group_given) is str)
    )


cdef object _quick_enter(region, _):
    return _enter(<ProfilingRegion>region)


cdef object _quick_exit(region, exception):
    _exit(<Span>region, exception)


cdef inline bint _begin(Span region) except -1:
    """Starts the region if a session wants it, and returns whether one does."""
    region.state = INERT
    cdef Recorder recorder = current_recorder(process)
    return recorder is not None and not recorder.header.paused and _open(region, recorder)


cdef bint _open(Span region, Recorder recorder) except -1:
    cdef Site site = recorder.names.site(
        _caller() if region.name_given is None else region.name_given, region.group_given
    )
    if not site.is_selected:
        return False
    region.recorder, region.site, region.thread = recorder, site, recorder.names.thread()
    region.region.span_id = next_id(&region.thread.writer.id_state[0])
    place(region, recorder)
    if region.attributes_given is not None and (region.trace_flags & SAMPLED or recorder.label_keys is not None):
        set_values(region, region.attributes_given)
    if region.thread.probe is not None or recorder.observer is not None:
        _prepare_hooks(region, recorder)
    if not enlist(region):  # users' code ran above, and so may other threads have
        _abort(region)
        return False
    if region.parent_region is not None and (recorder.threshold_ns or region.parent_region.marks & IS_SURPLUS):
        _keep_if_dropped(region.parent_region)
    if region.extras is not None:
        _add_deferred(region, region.extras)
    if recorder.on_start is not None:
        _announce(region, recorder)
    return True


cdef void _keep_if_dropped(Span parent) noexcept:
    """The parent may have ended under the threshold between being chosen and hearing of its child."""
    with cython.critical_section(parent):
        if parent.marks & IS_UNDER_THRESHOLD:
            keep_after_all(parent)


cdef int _add_deferred(Span region, Extras extras) except -1:
    """Adds the attributes and links that had to wait until the region was open."""
    if extras.sampler_attributes is not None:
        region.set_attributes(extras.sampler_attributes)
    if extras.links_given is not None:
        for link in extras.links_given:
            region.add_link(getattr(link, "context", link), getattr(link, "attributes", None))
    if extras.origin is not None:
        region.add_link(extras.origin)
    return 0


cdef inline bint _has_greenlets() noexcept:
    global modules_seen, greenlet_seen
    if not greenlet_seen and PyDict_Size(loaded_modules) != modules_seen:
        modules_seen = PyDict_Size(loaded_modules)
        greenlet_seen = PyDict_GetItem(loaded_modules, "greenlet") != NULL
    return greenlet_seen


cdef int _prepare_hooks(Span region, Recorder recorder) except -1:
    if is_in_generator() or _has_greenlets():
        region.marks |= MAY_SUSPEND
    if (observer := recorder.observer) is not None:
        extras = extras_of(region)
        extras.observer_token = observer.begin(region)
        extras.observer = observer
    return 0


cdef int _abort(Span region) except -1:
    """Undoes the start of a region whose session closed meanwhile."""
    region.recorder = region.thread = region.parent_region = None
    if region.extras is not None and region.extras.observer is not None:
        region.extras.observer.end(region, region.extras.observer_token)
    return 0


cdef int _announce(Span region, Recorder recorder) except -1:
    """Calls the span processors' `on_start`."""
    context = get_context()
    if region.extras is not None and region.extras.context_given is not None:
        context = region.extras.context_given
    try:
        if region.trace_flags & SAMPLED and (on_start := recorder.on_start) is not None:
            on_start(region, context)
    except Exception as error:
        _notices.report(f"a span processor's on_start raised {error!r}", key="on_start")
    return 0


cdef Source _caller():
    """Returns the place in the user's code after which a region with no name is named."""
    frame = sys._getframe()
    code, line = frame.f_code, frame.f_lineno
    key = (code, code.co_filename, line)
    if (source := sources.get(key)) is None:
        function = getattr(code, "co_qualname", code.co_name)
        name = f"{function} ({code.co_filename.rpartition('/')[2]}:{line})"
        if len(sources) >= MAX_SOURCES:
            sources.clear()
        source = sources[key] = Source(name, f"{frame.f_globals.get('__name__')}.{function}", code.co_filename, line)
    return source


def active_recorder():
    """Returns the recorder that a region would use now, or None."""
    return current_recorder(process)

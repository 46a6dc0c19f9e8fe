/* otelprof: regions and counters for C99 and C++11, in the same trace as Python's. There is nothing to link.
 *
 *     otelprof_begin("solve");                      otelprof::ProfilingRegion region("solve");
 *     otelprof_set_int("cells", 4096);              otelprof::set_attribute("cells", 4096);
 *     otelprof_end();
 *
 * They record while a TracingSession is open in this process or in one that started it, or under `otelprof run`.
 * Otherwise each costs a load and a branch. Any thread may call them, with or without the GIL; no signal handler may.
 * Text is UTF-8 and is copied. With OTELPROF_DISABLE defined, and off Linux, they compile to nothing.
 */
#ifndef OTELPROF_H
#define OTELPROF_H

#include <stdint.h>

/* Code that was built with this header works with every later release of otelprof. */
#define OTELPROF_ABI_VERSION 1

#ifdef __cplusplus
#define OTELPROF_NULL_ nullptr
extern "C" {
#else
#define OTELPROF_NULL_ 0
#endif

/* A region, as other threads of the process can name it for their parent. */
typedef struct otelprof_context {
    uint64_t opaque[5];
} otelprof_context;

/* A region that is not tied to a thread's nesting; 0 if it is not recorded. */
typedef uint64_t otelprof_handle;

/* Not for direct use. A later version of the ABI only adds to the end of this table. */
struct otelprof_abi_ {
    void (*begin)(const char *name, const char *group, const otelprof_context *parent);
    void (*end)(int is_by_guard);
    void (*set_int)(const char *key, int64_t value);
    void (*set_double)(const char *key, double value);
    void (*set_bool)(const char *key, int value);
    void (*set_string)(const char *key, const char *value);
    void (*set_error)(const char *message);
    void (*event)(const char *name);
    void (*counter)(const char *name, double value);
    void (*current)(otelprof_context *context);
    otelprof_handle (*start)(const char *name, const char *group);
    void (*stop)(otelprof_handle handle);
    void (*set_paused)(int is_paused);
};

#if defined(__linux__) && defined(__GNUC__) && !defined(OTELPROF_DISABLE) && !defined(__CUDA_ARCH__) && \
    !defined(__HIP_DEVICE_COMPILE__) && !defined(__SYCL_DEVICE_ONLY__)

/* Each program or library has one link, which is null while nothing records. A session finds the links by this note. */
extern const struct otelprof_abi_ *otelprof_link_1_ __attribute__((weak, visibility("hidden")));
const struct otelprof_abi_ *otelprof_link_1_ __attribute__((weak, used, visibility("hidden")));
__asm__(".pushsection .note.otelprof, \"a\", %note\n"
        ".balign 4\n"
        ".long 9, 4, 1\n"
        ".asciz \"otelprof\"\n"
        ".balign 4\n"
        ".long otelprof_link_1_ - .\n"
        ".popsection");

#define OTELPROF_LINK_ __atomic_load_n(&otelprof_link_1_, __ATOMIC_RELAXED)

/* Weak, so that a program without them still links. */
static char *otelprof_getenv_(const char *) __attribute__((weakref("secure_getenv")));
static void *otelprof_dlsym_(void *, const char *) __attribute__((weakref("dlsym")));

/* Code that is loaded after the session began finds otelprof's library by the variable that the session set. */
__attribute__((constructor(101))) static void otelprof_connect_(void) {
    union {
        void *symbol;
        void *(*open)(const char *path, int flags);
        void (*connect)(const struct otelprof_abi_ **link, int version);
    } found;
    const char *path = otelprof_getenv_ && !OTELPROF_LINK_ ? otelprof_getenv_("OTELPROF_LIBRARY") : OTELPROF_NULL_;
    /* A static program, in which the library would crash, finds no dlopen this way. */
    found.symbol = path && otelprof_dlsym_ ? otelprof_dlsym_(OTELPROF_NULL_, "dlopen") : OTELPROF_NULL_;
    void *library = found.symbol ? found.open(path, 2) : OTELPROF_NULL_;
    found.symbol = library ? otelprof_dlsym_(library, "otelprof_connect") : OTELPROF_NULL_;
    if (found.symbol)
        found.connect(&otelprof_link_1_, OTELPROF_ABI_VERSION);
}
#else
#define OTELPROF_LINK_ OTELPROF_NULL_
#endif

#define OTELPROF_CALL_(call)                                         \
    do {                                                             \
        const struct otelprof_abi_ *otelprof_abi_ = OTELPROF_LINK_;  \
        if (otelprof_abi_)                                           \
            otelprof_abi_->call;                                     \
    } while (0)

/* Zero if nothing can be recorded, so that a costly name or value need not be made. */
static inline int otelprof_is_on(void) {
    const struct otelprof_abi_ *abi = OTELPROF_LINK_;
    return abi != OTELPROF_NULL_;
}

/* Begins a region inside this thread's current one, which may be Python's. */
static inline void otelprof_begin(const char *name) {
    OTELPROF_CALL_(begin(name, OTELPROF_NULL_, OTELPROF_NULL_));
}

/* Begins a region that is recorded only if OTELPROF_GROUPS names its group. */
static inline void otelprof_begin_in_group(const char *name, const char *group) {
    OTELPROF_CALL_(begin(name, group, OTELPROF_NULL_));
}

/* Begins a region inside another thread's. `group` may be null. */
static inline void otelprof_begin_with_parent(const char *name, const char *group, otelprof_context parent) {
    OTELPROF_CALL_(begin(name, group, &parent));
}

/* Ends the region that this thread began last. */
static inline void otelprof_end(void) {
    OTELPROF_CALL_(end(0));
}

/* This thread's current region, native or Python's, for `otelprof_begin_with_parent`. */
static inline otelprof_context otelprof_current(void) {
    otelprof_context context = {{0, 0, 0, 0, 0}};
    OTELPROF_CALL_(current(&context));
    return context;
}

/* These set an attribute of the region that this thread began last. */
static inline void otelprof_set_int(const char *key, int64_t value) {
    OTELPROF_CALL_(set_int(key, value));
}

static inline void otelprof_set_double(const char *key, double value) {
    OTELPROF_CALL_(set_double(key, value));
}

static inline void otelprof_set_bool(const char *key, int value) {
    OTELPROF_CALL_(set_bool(key, value));
}

static inline void otelprof_set_string(const char *key, const char *value) {
    OTELPROF_CALL_(set_string(key, value));
}

/* Marks that region as failed. `message` may be null. */
static inline void otelprof_set_error(const char *message) {
    OTELPROF_CALL_(set_error(message));
}

/* Marks a moment: as an event of this thread's current native region, or else as a region of no length. */
static inline void otelprof_event(const char *name) {
    OTELPROF_CALL_(event(name));
}

/* Records an absolute value: a sample on the timeline, and the latest value of a gauge. */
static inline void otelprof_counter(const char *name, double value) {
    OTELPROF_CALL_(counter(name, value));
}

/* Starts a region that may overlap others, and is nobody's parent. `group` may be null. */
static inline otelprof_handle otelprof_start(const char *name, const char *group) {
    const struct otelprof_abi_ *abi = OTELPROF_LINK_;
    return abi ? abi->start(name, group) : 0;
}

/* Ends such a region, on any thread. */
static inline void otelprof_stop(otelprof_handle handle) {
    OTELPROF_CALL_(stop(handle));
}

/* While the process is paused, no region begins and no counter is recorded, in Python either. */
static inline void otelprof_pause(void) {
    OTELPROF_CALL_(set_paused(1));
}

static inline void otelprof_resume(void) {
    OTELPROF_CALL_(set_paused(0));
}

static inline int otelprof_enter_(const char *name, const char *group, const otelprof_context *parent) {
    const struct otelprof_abi_ *abi = OTELPROF_LINK_;
    if (abi)
        abi->begin(name, group, parent);
    return abi != OTELPROF_NULL_;
}

static inline void otelprof_leave_(const int *has_begun) {
    if (*has_begun)
        OTELPROF_CALL_(end(1));
}

/* A region that lasts until the enclosing block is left. In C, it needs GCC's or Clang's `cleanup` attribute. */
#define OTELPROF_JOIN_(a, b) a##b
#define OTELPROF_NAME_(line) OTELPROF_JOIN_(otelprof_scope_, line)
#ifdef __cplusplus
#define OTELPROF_SCOPE(name) const ::otelprof::ProfilingRegion OTELPROF_NAME_(__LINE__)(name)
#else
#define OTELPROF_SCOPE(name) \
    const int OTELPROF_NAME_(__LINE__) __attribute__((cleanup(otelprof_leave_), unused)) = otelprof_enter_(name, 0, 0)
#endif

#ifdef __cplusplus
}

#include <exception>
#include <string>
#include <type_traits>

namespace otelprof {

#ifdef __GNUC__
#define OTELPROF_INLINE_ __attribute__((always_inline)) /* so that each library's code uses its own link */
#else
#define OTELPROF_INLINE_
#endif

/* A region that lasts as long as this object. If an exception ends it, it is marked as failed. */
class ProfilingRegion {
public:
    /* A literal or a std::string. */
    struct Text {
        Text(const char *text) noexcept : data(text) {}
        Text(const std::string &text) noexcept : data(text.c_str()) {}
        const char *data;
    };

    OTELPROF_INLINE_ explicit ProfilingRegion(Text name, Text group = nullptr) noexcept
        : has_begun_(otelprof_enter_(name.data, group.data, nullptr)), exceptions_(has_begun_ ? exceptions() : 0) {}

    OTELPROF_INLINE_ ProfilingRegion(Text name, const otelprof_context &parent, Text group = nullptr) noexcept
        : has_begun_(otelprof_enter_(name.data, group.data, &parent)), exceptions_(has_begun_ ? exceptions() : 0) {}

    ProfilingRegion(const ProfilingRegion &) = delete;
    ProfilingRegion &operator=(const ProfilingRegion &) = delete;

    OTELPROF_INLINE_ ~ProfilingRegion() {
        if (has_begun_ && exceptions() > exceptions_)
            otelprof_set_error("a C++ exception was thrown");
        otelprof_leave_(&has_begun_);
    }

private:
    OTELPROF_INLINE_ static int exceptions() noexcept {
#ifdef __cpp_lib_uncaught_exceptions
        return std::uncaught_exceptions();
#else
        return std::uncaught_exception();
#endif
    }

    const int has_begun_, exceptions_;
};

/* Sets an attribute of the region that this thread began last. */
static inline void set_attribute(const char *key, ProfilingRegion::Text value) noexcept {
    otelprof_set_string(key, value.data);
}

template <typename Number, typename = typename std::enable_if<std::is_arithmetic<Number>::value>::type>
static inline void set_attribute(const char *key, Number value) noexcept {
    if (std::is_same<Number, bool>::value)
        otelprof_set_bool(key, static_cast<int>(value));
    else if (std::is_integral<Number>::value)
        otelprof_set_int(key, static_cast<int64_t>(value));
    else
        otelprof_set_double(key, static_cast<double>(value));
}

}
#endif

#endif

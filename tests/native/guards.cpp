/* The C++ part of the header. `from_c` is in another translation unit. */
#include <otelprof.h>

#include <stdexcept>

extern "C" void from_c(void);

static const struct Early {
    Early() { OTELPROF_SCOPE("static initializer"); }
} early;

struct CleansUp {
    ~CleansUp() { OTELPROF_SCOPE("while unwinding"); }
};

extern "C" __attribute__((visibility("default"))) void entry() {
    const std::string name = "outer";
    const otelprof::ProfilingRegion outer(name);
    otelprof::set_attribute("int", sizeof(int));
    otelprof::set_attribute("float", 0.5f);
    otelprof::set_attribute("bool", true);
    otelprof::set_attribute("literal", "text");
    otelprof::set_attribute("string", name + "!");
    const otelprof_context context = otelprof_current();
    try {
        OTELPROF_SCOPE("throws");
        CleansUp cleans_up;
        { otelprof::ProfilingRegion region("adopted", context); }
        { otelprof::ProfilingRegion region("not selected", "group"); }
        throw std::runtime_error("no");
    } catch (const std::exception &) {
        from_c();
    }
}

int main() { entry(); }

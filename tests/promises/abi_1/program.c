/* Calls every entry of version 1 of the ABI. Neither this file nor the header beside it may change. */
#include "otelprof.h"

void record(void) {
    otelprof_begin("outer");
    otelprof_set_int("int", -1);
    otelprof_set_double("double", 0.5);
    otelprof_set_bool("bool", 1);
    otelprof_set_string("string", "text");
    otelprof_set_error("message");
    otelprof_event("event");
    otelprof_counter("level", 7);
    otelprof_context outer = otelprof_current();
    otelprof_handle handle = otelprof_start("handle", 0);
    {
        OTELPROF_SCOPE("scope");
        otelprof_begin_with_parent("adopted", 0, outer);
        otelprof_end();
        otelprof_begin_in_group("grouped", "group");
        otelprof_end();
    }
    otelprof_stop(handle);
    otelprof_pause();
    otelprof_event("paused");
    otelprof_resume();
    otelprof_event("resumed");
    otelprof_end();
}

int main(void) {
    record();
    return 0;
}

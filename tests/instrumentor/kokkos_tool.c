/* A Kokkos tool that logs each call to the file named by TOOL_LOG. Like real ones, it aborts when it is misused. */
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define CAPACITY 512
#define REQUIRE(condition) do { if (!(condition)) { fputs("misused: " #condition "\n", stderr); abort(); } } while (0)

struct services { void (*fence)(uint32_t); void *padding[31]; };

static enum { LOADED, RUNNING, FINALIZED } state;
static struct { char name[CAPACITY]; int is_running; } sections[CAPACITY];
static struct services services;
static int depth, section_count;
static atomic_int callers;

static void note(const char *call, const char *text) {
    REQUIRE(state == RUNNING);
    REQUIRE(callers++ == 0);
    FILE *log = fopen(getenv("TOOL_LOG"), "a");
    fprintf(log, "%s%s%s\n", call, *text ? " " : "", text);
    fclose(log);
    callers--;
}

void kokkosp_init_library(int sequence, uint64_t version, uint32_t devices, void *infos) {
    REQUIRE(state == LOADED && sequence == 0 && version >= 20210225 && devices == 0);
    state = RUNNING;
    note("init", "");
}

void kokkosp_finalize_library(void) {
    REQUIRE(depth == 0);
    for (int id = 0; id < section_count; id++) REQUIRE(!sections[id].is_running && !*sections[id].name);
    note("finalize", "");
    state = FINALIZED;
}

void kokkosp_request_tool_settings(uint32_t count, char *requests) { requests[0] = requests[255] = 0; }
void kokkosp_provide_tool_programming_interface(uint32_t count, struct services given) { services = given; }

void kokkosp_parse_args(int count, char **arguments) {
    for (int index = 1; index < count; index++) note("argument", arguments[index]);
}

void kokkosp_push_profile_region(const char *name) {
    REQUIRE(++depth <= CAPACITY);
    if (services.fence) services.fence(0);
    note("push", name);
}

void kokkosp_pop_profile_region(void) { REQUIRE(depth-- > 0); note("pop", ""); }
void kokkosp_profile_event(const char *name) { note("event", name); }
void kokkosp_begin_parallel_reduce(const char *name, uint32_t device, uint64_t *id) { note("kernel", name); }

void kokkosp_create_profile_section(const char *name, uint32_t *id) {
    REQUIRE(section_count < CAPACITY);
    *id = section_count++;
    REQUIRE(snprintf(sections[*id].name, CAPACITY, "%s", name) < CAPACITY);
}

void kokkosp_start_profile_section(uint32_t id) {
    REQUIRE(!sections[id].is_running++);
    note("start", sections[id].name);
}

void kokkosp_stop_profile_section(uint32_t id) { REQUIRE(sections[id].is_running--); note("stop", sections[id].name); }
void kokkosp_destroy_profile_section(uint32_t id) { *sections[id].name = 0; }

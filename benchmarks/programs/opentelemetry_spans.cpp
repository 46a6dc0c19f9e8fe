// The `native` benchmark's peer. It sends one span to connect and then COUNT more, and prints what each of those cost.
#include <opentelemetry/exporters/otlp/otlp_http_exporter_factory.h>
#include <opentelemetry/sdk/trace/batch_span_processor_factory.h>
#include <opentelemetry/sdk/trace/batch_span_processor_options.h>
#include <opentelemetry/sdk/trace/tracer_provider.h>
#include <opentelemetry/trace/scope.h>

#include <cstdio>
#include <cstdlib>
#include <ctime>

namespace otel = opentelemetry;

static double now(clockid_t clock) {
    timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

int main(int argc, char **argv) {
    const long count = argc > 1 ? std::atol(argv[1]) : 1;
    otel::sdk::trace::BatchSpanProcessorOptions options;
    options.max_queue_size += count;  // so that it drops none
    otel::sdk::trace::TracerProvider provider(otel::sdk::trace::BatchSpanProcessorFactory::Create(
        otel::exporter::otlp::OtlpHttpExporterFactory::Create(), options));
    const auto tracer = provider.GetTracer("benchmark");
    const auto spans = [&](long left) {
        while (left--) {
            const auto span = tracer->StartSpan("step");
            const otel::trace::Scope current(span);  // as a region is
            span->End();
        }
    };
    spans(1);
    provider.ForceFlush();

    const double thread_start = now(CLOCK_THREAD_CPUTIME_ID), process_start = now(CLOCK_PROCESS_CPUTIME_ID);
    spans(count);
    const double thread = now(CLOCK_THREAD_CPUTIME_ID) - thread_start;
    provider.ForceFlush();
    const double process = now(CLOCK_PROCESS_CPUTIME_ID) - process_start;
    std::printf("{\"thread\": %f, \"process\": %f}\n", thread / count, process / count);
}

"""The stored kernel events as docs/linux.md describes them, for protobuf's own library to read and write."""

from collections.abc import Mapping
from types import SimpleNamespace

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto


def define_messages(syntax: str, fields: Mapping[str, str]) -> SimpleNamespace:
    """Classes from "[repeated] TYPE NAME = NUMBER; ..."."""
    file = FileDescriptorProto(name="otelprof.proto", syntax=syntax)
    for name, declarations in fields.items():
        message = file.message_type.add(name=name)
        for declaration in declarations.split(";"):
            *repeated, kind, field_name, _, number = declaration.split()
            field = message.field.add(name=field_name, number=int(number))
            field.label = field.LABEL_REPEATED if repeated else field.LABEL_OPTIONAL
            if kind in fields:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = FieldDescriptorProto.Type.Value(f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return SimpleNamespace(
        **{name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in fields}
    )


stored = define_messages(
    "proto3",
    {
        "File": "repeated KernelEvents kernel = 1004",
        "KernelEvents": "bytes resource = 1; repeated OffCpu off_cpu = 2; Ftrace ftrace = 3",
        "OffCpu": """uint32 thread_id = 1; string thread_name = 2; repeated fixed64 start_time_unix_nano = 3;
            repeated uint64 duration_nano = 4; repeated bool preempted = 5""",
        "Ftrace": "string machine = 1; uint32 cpu_count = 2; repeated Thread threads = 3; repeated Table tables = 4",
        "Thread": "uint32 id = 1; uint32 process_id = 2",
        "Table": """string event = 1; repeated fixed64 time_unix_nano = 2; repeated uint32 cpu = 3;
            repeated uint32 thread_id = 4; repeated Column columns = 5""",
        "Column": "string name = 1; repeated sint64 integers = 2; repeated string texts = 3",
    },
)

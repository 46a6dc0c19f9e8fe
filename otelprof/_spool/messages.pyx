"""Protobuf fields and OTLP attributes, to and from Python values."""

from decimal import Decimal

from libc.stdint cimport INT64_MAX, INT64_MIN, int64_t, uint32_t, uint64_t
from libc.string cimport memcpy

from otelprof._spool.wire cimport (
    ANY_ARRAY, ANY_BOOL, ANY_BYTES, ANY_DOUBLE, ANY_INT, ANY_MAP, ANY_STRING, DELIMITED, Buffer, buffer_free,
    buffer_init, check_memory, close_message, open_message, put_bytes, put_count, put_fixed32, put_fixed64, put_raw,
    put_varint, store_varint,
)
from otelprof._spool.wire_reader cimport (
    Field, View, check_depth, split_attribute, take_field, take_varint, to_bytes, to_text, unwrap_value, view_of,
)

cdef enum:
    FIELD_NUMBERS = 17  # OTLP's go up to 16


cdef class Fields:
    """A parsed message. As in protobuf, a field that is absent or of another type reads as empty."""

    cdef bytes message
    cdef bint has_value[FIELD_NUMBERS]
    cdef uint64_t values[FIELD_NUMBERS]
    cdef View contents[FIELD_NUMBERS]

    def __cinit__(self, bytes message not None):
        cdef View rest = view_of(message)
        cdef Field field
        self.message = message
        while take_field(&rest, &field):
            if field.number >= FIELD_NUMBERS:
                continue
            if field.wire == DELIMITED:
                self.contents[field.number] = field.content
            else:
                self.has_value[field.number], self.values[field.number] = True, field.value

    def has_integer(self, int number):
        """Returns whether the field is present as a varint or a fixed number."""
        return self.has_value[checked(number)]

    def integer(self, int number):
        """Returns a number, as a signed one of 64 bits."""
        return <int64_t>self.values[checked(number)]

    def real(self, int number):
        """Returns a double."""
        return as_double(self.values[checked(number)])

    def data(self, int number):
        """Returns bytes, or an inner message."""
        return to_bytes(self.contents[checked(number)])

    def text(self, int number):
        """Returns a string."""
        return to_text(self.contents[checked(number)])

    cpdef list repeated(self, int number):
        """Returns the content of each occurrence of a field."""
        cdef View rest = view_of(self.message)
        cdef Field field
        cdef list found = []
        if self.contents[checked(number)].data != NULL:
            while take_field(&rest, &field):
                if field.number == number and field.wire == DELIMITED:
                    found.append(to_bytes(field.content))
        return found

    def varints(self, int number):
        """A packed list, of unsigned values."""
        cdef View rest = self.contents[checked(number)]
        cdef uint64_t value
        cdef list found = []
        while take_varint(&rest, &value):
            found.append(value)
        return found

    def attributes(self, int number):
        """Returns repeated KeyValues as a dict."""
        cdef dict found = {}
        for attribute in self.repeated(number):
            decode_attribute(view_of(attribute), found, 0)
        return found


cdef inline int checked(int number) except -1:
    if not 0 < number < FIELD_NUMBERS:
        raise IndexError(number)
    return number


cdef double as_double(uint64_t bits) noexcept:
    cdef double value
    memcpy(&value, &bits, 8)
    return value


cdef int decode_attribute(View attribute, dict into, int depth) except -1:
    cdef View key
    cdef Field value
    split_attribute(attribute, &key, &value)
    into[to_text(key)] = decode_value(value, depth)
    return 0


cdef decode_value(Field value, int depth):
    cdef Field member, item
    check_depth(depth)
    if value.number == ANY_STRING:
        return to_text(value.content)
    if value.number == ANY_BOOL:
        return value.value != 0
    if value.number == ANY_INT:
        return <int64_t>value.value
    if value.number == ANY_DOUBLE:
        return as_double(value.value)
    if value.number == ANY_ARRAY:
        items = []
        while take_field(&value.content, &member):
            unwrap_value(member.content, &item)
            items.append(decode_value(item, depth + 1))
        return items
    if value.number == ANY_MAP:
        members = {}
        while take_field(&value.content, &member):
            decode_attribute(member.content, members, depth + 1)
        return members
    return to_bytes(value.content) if value.number == ANY_BYTES else None


cdef class Message:
    """Builds a message. Each method adds one field, unless it is empty or zero, and returns the message."""

    cdef Buffer out

    def __cinit__(self):
        buffer_init(&self.out)

    def __dealloc__(self):
        buffer_free(&self.out)

    def encode(self):
        """Returns the message's bytes."""
        check_memory(&self.out)
        return self.out.data[:self.out.size]

    def integer(self, int number, uint64_t value):
        """Adds an unsigned varint."""
        put_count(&self.out, number, value)
        return self

    def signed(self, int number, int64_t value):
        """Adds an int64, even a zero, for readers that tell that from absent."""
        put_varint(&self.out, number, value)
        return self

    def varints(self, int number, values):
        """A packed list, of unsigned values."""
        cdef char[10] encoded
        cdef size_t start = open_message(&self.out, number)
        for value in values:
            put_raw(&self.out, encoded, store_varint(encoded, value) - <char*>encoded)
        close_message(&self.out, start)
        return self

    def fixed32(self, int number, uint32_t value):
        """Adds a fixed32."""
        if value:
            put_fixed32(&self.out, number, value)
        return self

    def fixed64(self, int number, int64_t value):
        """Adds a fixed64, even a zero."""
        put_fixed64(&self.out, number, value)
        return self

    def real(self, int number, double value):
        """Adds a double, even a zero."""
        put_double(&self.out, number, value)
        return self

    def message(self, int number, bytes content not None):
        """Adds an encoded inner message, even an empty one."""
        put_data(&self.out, number, content)
        return self

    def data(self, int number, bytes content not None):
        """Adds bytes."""
        if content:
            put_data(&self.out, number, content)
        return self

    def text(self, int number, str text not None):
        """Adds a string. What has no UTF-8 form is escaped."""
        if text:
            put_text(&self.out, number, text)
        return self

    def attributes(self, int number, attributes):
        """Adds a KeyValue for each item of a mapping."""
        put_attributes(&self.out, number, attributes, 0)
        return self


cdef int put_data(Buffer *out, int number, bytes data) except -1:
    put_bytes(out, number, <const char *>data, len(data))
    return 0


cdef int put_text(Buffer *out, int number, str text) except -1:
    return put_data(out, number, text.encode("utf-8", "backslashreplace"))


cdef void put_double(Buffer *out, int number, double value) noexcept:
    cdef uint64_t bits
    memcpy(&bits, &value, 8)
    put_fixed64(out, number, bits)


cdef int put_attributes(Buffer *out, int number, attributes, int depth) except -1:
    cdef size_t start
    for key, value in attributes.items():
        start = open_message(out, number)
        put_text(out, 1, str(key))
        put_value(out, 2, value, depth)
        close_message(out, start)
    return 0


cdef int put_value(Buffer *out, int number, value, int depth) except -1:
    cdef size_t inner, start = open_message(out, number)
    check_depth(depth)
    if isinstance(value, bool):
        put_varint(out, ANY_BOOL, value)
    elif isinstance(value, int) and INT64_MIN <= value <= INT64_MAX:
        put_varint(out, ANY_INT, <int64_t>value)
    elif isinstance(value, (float, Decimal)):
        put_double(out, ANY_DOUBLE, float(value))
    elif isinstance(value, (list, tuple)):
        inner = open_message(out, ANY_ARRAY)
        for item in value:
            put_value(out, 1, item, depth + 1)
        close_message(out, inner)
    elif isinstance(value, dict):
        inner = open_message(out, ANY_MAP)
        put_attributes(out, 1, value, depth + 1)
        close_message(out, inner)
    elif isinstance(value, bytes):
        put_data(out, ANY_BYTES, <bytes>value)
    elif value is not None:
        put_text(out, ANY_STRING, str(value))
    close_message(out, start)
    return 0

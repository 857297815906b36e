/* The native structures. This file only binds; each header holds one of them, or one of their parts.
 *
 * A function that can fail returns false, NULL or a negative number with an exception set, unless its
 * comment says otherwise. Everything runs with the GIL held.
 */

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <structmember.h>

#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

_Static_assert(sizeof(void *) == 8 && sizeof(long) == 8, "the native structures need a 64-bit POSIX system");

/* The names that are taken from hooks.py, and the texts that are used often. */
#define HOOKS(EACH)                                                                                          \
    EACH(Counts) EACH(Decimal) EACH(ELSEWHERE) EACH(EXACT_CONTEXT) EACH(LAST_PLACE) EACH(ShardstoreError)    \
    EACH(WriteFailed) EACH(adjusted) EACH(checked_stored_write) EACH(checked_write) EACH(checked_write_many) \
    EACH(ordinal_to_read) EACH(quantize) EACH(value_size)
#define NAMES(EACH) EACH(create) EACH(delete) EACH(flags) EACH(flatten) EACH(is_open) EACH(seed) EACH(update) EACH(updated)
#define DECLARE(name) PyObject *name;

static struct {
    HOOKS(DECLARE)
} hooks;
static struct {
    NAMES(DECLARE) PyObject *default_;
} names;

#define NATIVE_TYPE(Type, make, free)                                                                        \
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "shardstore." #Type, .tp_basicsize = sizeof(Type),              \
    .tp_flags = Py_TPFLAGS_DEFAULT, .tp_vectorcall = make, .tp_dealloc = (destructor)free
#define METHOD(prefix, name, flags) {#name, (PyCFunction)(void (*)(void))prefix##_##name, flags, NULL}
#define MEMBER(Type, name, kind) {#name, kind, offsetof(Type, name), READONLY, NULL}

static inline bool has_arguments(Py_ssize_t given, Py_ssize_t wanted) {
    if (given != wanted) PyErr_Format(PyExc_TypeError, "%zd positional arguments are needed", wanted);
    return given == wanted;
}

/* GCC drops a function that does nothing but prefetch, unless it seems to have an effect. */
static inline void prefetch(const void *address) {
    __builtin_prefetch(address);
    __asm__ volatile("");
}

/* Takes over `item`. After any failure the list is NULL, so that only its last user needs to check. */
static inline void append_new(PyObject **list, PyObject *item) {
    if (!item || (*list && PyList_Append(*list, item) < 0)) Py_CLEAR(*list);
    Py_XDECREF(item);
}

#include "value.h"
#include "packing.h"
#include "key.h"
#include "hash_table.h"
#include "sorted_map.h"
#include "batch.h"
#include "unpacking.h"
#include "changes.h"
#include "settled.h"
#include "shard_maps.h"
#include "residence.h"
#include "overlay.h"
#include "fronts.h"

static bool draw_secrets(void) {
    PyObject *os = PyImport_ImportModule("os");
    PyObject *drawn = os ? PyObject_CallMethod(os, "urandom", "n", (Py_ssize_t)sizeof hash_secrets) : NULL;
    bool is_whole = drawn && PyBytes_Size(drawn) == sizeof hash_secrets;
    if (is_whole) memcpy(hash_secrets, PyBytes_AS_STRING(drawn), sizeof hash_secrets);
    Py_XDECREF(os);
    Py_XDECREF(drawn);
    return is_whole;
}

static bool take_hooks(void) {
    PyObject *source = PyImport_ImportModule("shardstore._core.structures.hooks");
    bool going = source != NULL;
#define TAKE(name) going = going && (hooks.name = PyObject_GetAttrString(source, #name));
#define INTERN(name) going = going && (names.name = PyUnicode_InternFromString(#name));
    HOOKS(TAKE)
    NAMES(INTERN)
    going = going && (names.default_ = PyUnicode_InternFromString("default"));
    Py_XDECREF(source);
    return going;
}

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "shardstore._core.structures._native",
    .m_size = -1,
    .m_methods = (PyMethodDef[]){METHOD(module, shards_of, METH_VARARGS), {0}},
};

PyMODINIT_FUNC PyInit__native(void) {
    static bool has_secrets; /* maps from an earlier import may still be in use */
    if (!has_secrets && !(has_secrets = draw_secrets())) return NULL;
    PyObject *module = take_hooks() ? PyModule_Create(&definition) : NULL;
    PyTypeObject *types[] = {&BatchType,       &ChangesType,     &ShardMapsType, &OverlayType,
                             &WriterFrontType, &ReaderFrontType, &ReadyType,     &SettledType};
    for (size_t at = 0; module && at < Py_ARRAY_LENGTH(types); at++)
        if (PyModule_AddType(module, types[at]) < 0) Py_CLEAR(module);
    return module;
}

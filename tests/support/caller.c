/* An extension module that makes one call through thnn_cy's C API, without the GIL. */
#include <thnn_cy.h>

enum { MOST_ARGUMENTS = 32 };

/* Calls the typed function of that name. extensions.py writes it, as a second source file. */
int call_by_name(const char *name, THNNState *state, THNN_Argument *values);

/* A tensor comes as (address, shape). */
static void read_tensor(PyObject *value, THNN_AnyTensor *tensor)
{
    PyObject *shape = PyTuple_GetItem(value, 1);
    tensor->data = PyLong_AsVoidPtr(PyTuple_GetItem(value, 0));
    tensor->ndim = (int)PyTuple_Size(shape);
    for (int axis = 0; axis < tensor->ndim && axis < THNN_MAX_DIMS; axis++)
        tensor->size[axis] = PyLong_AsLongLong(PyTuple_GetItem(shape, axis));
}

/* None for an output that the call has no use for. */
static PyObject *shape_of(const THNN_AnyTensor *tensor)
{
    if (tensor->ndim < 0) return Py_NewRef(Py_None);
    PyObject *shape = PyTuple_New(Py_MIN(tensor->ndim, THNN_MAX_DIMS));
    for (int axis = 0; axis < PyTuple_Size(shape); axis++)
        PyTuple_SetItem(shape, axis, PyLong_FromLongLong(tensor->size[axis]));
    return shape;
}

/* call(name, values, (threads, convolution) or None) -> (status, message, shapes) */
static PyObject *call(PyObject *Py_UNUSED(module), PyObject *args)
{
    THNN_AnyTensor tensors[MOST_ARGUMENTS] = {0};
    THNN_Argument values[MOST_ARGUMENTS] = {0};
    THNNState state = {0};
    PyObject *given, *settings;
    const char *name;
    int status;

    if (!PyArg_ParseTuple(args, "sO!O", &name, &PyList_Type, &given, &settings)) return NULL;
    if (settings != Py_None &&
        !PyArg_ParseTuple(settings, "ii", &state.threads, &state.convolution))
        return NULL;
    Py_ssize_t count = PyList_Size(given);
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *value = PyList_GetItem(given, i);
        if (PyLong_Check(value)) values[i].integer = PyLong_AsLongLong(value);
        if (PyFloat_Check(value)) values[i].number = PyFloat_AsDouble(value);
        if (PyUnicode_Check(value)) values[i].pointer = PyUnicode_AsUTF8(value);
        if (PyTuple_Check(value)) {
            read_tensor(value, &tensors[i]);
            values[i].pointer = &tensors[i];
        }
    }
    if (PyErr_Occurred()) return NULL;

    Py_BEGIN_ALLOW_THREADS
    status = call_by_name(name, settings == Py_None ? NULL : &state, values);
    Py_END_ALLOW_THREADS

    PyObject *shapes = PyTuple_New(count);
    for (Py_ssize_t i = 0; i < count; i++) PyTuple_SetItem(shapes, i, shape_of(&tensors[i]));
    return Py_BuildValue("isN", status, state.message, shapes);
}

static PyObject *import_api(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args))
{
    return import_thnn_cy() < 0 ? NULL : Py_NewRef(Py_None);
}

static PyMethodDef methods[] = {
    {"call", call, METH_VARARGS, NULL},
    {"import_api", import_api, METH_NOARGS, NULL},
    {0},
};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "caller", .m_methods = methods};

PyMODINIT_FUNC PyInit_caller(void) { return PyModuleDef_Init(&module); }

// Checks of the C API. Usage: checks FIXTURES GRAPH_TO_WRITE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tensorflow/c/c_api.h"

static _Thread_local TF_Status *status;
static TF_Graph *graph;
static TF_Session *session;
static TF_Output x;
static char **arguments;

#define EXPECT(condition)                                                             \
  do {                                                                                \
    if (condition) break;                                                             \
    printf("line %d: %s (status: %s)\n", __LINE__, #condition, TF_Message(status));   \
    exit(1);                                                                          \
  } while (0)
#define OK() EXPECT(TF_GetCode(status) == TF_OK)
#define FAILED(code, words) EXPECT(TF_GetCode(status) == code && strstr(TF_Message(status), words))

static TF_Tensor *scalar(float value) {
  TF_Tensor *tensor = TF_AllocateTensor(TF_FLOAT, NULL, 0, sizeof value);
  memcpy(TF_TensorData(tensor), &value, sizeof value);
  return tensor;
}

static TF_OperationDescription *begin(TF_Graph *g, const char *op) {
  static int count;
  char name[32];
  snprintf(name, sizeof name, "n%d", count++);
  return TF_NewOperation(g, op, name);
}

static TF_Output finish(TF_OperationDescription *d) {
  TF_Output output = {TF_FinishOperation(d, status), 0};
  return output;
}

static TF_Output input(TF_Graph *g, const int64_t *dims, int rank) {
  TF_OperationDescription *d = begin(g, "Placeholder");
  TF_SetAttrType(d, "dtype", TF_FLOAT);
  TF_SetAttrShape(d, "shape", dims, rank);
  return finish(d);
}

static TF_Output number(TF_Graph *g, float value) {
  TF_OperationDescription *d = begin(g, "Const");
  TF_Tensor *tensor = scalar(value);
  TF_SetAttrType(d, "dtype", TF_FLOAT);
  TF_SetAttrTensor(d, "value", tensor, status);
  TF_DeleteTensor(tensor);
  return finish(d);
}

static TF_Output unary(TF_Graph *g, const char *op, TF_Output a) {
  TF_OperationDescription *d = begin(g, op);
  TF_AddInput(d, a);
  return finish(d);
}

static TF_Output binary(TF_Graph *g, const char *op, TF_Output a, TF_Output b) {
  TF_OperationDescription *d = begin(g, op);
  TF_AddInput(d, a);
  TF_AddInput(d, b);
  return finish(d);
}

static TF_Output named(const char *name) {
  TF_Output output = {TF_GraphOperationByName(graph, name), 0};
  EXPECT(output.oper);
  return output;
}

static TF_Output gradient(TF_Output y) {
  TF_Output dx;
  TF_AddGradients(graph, &y, 1, &x, 1, NULL, status, &dx);
  OK();
  return dx;
}

// The value of y when x is `value`, or -1 after a failure.
static float at(float value, TF_Output y) {
  TF_Tensor *in = scalar(value), *out;
  TF_SessionRun(session, NULL, &x, &in, 1, &y, &out, 1, NULL, 0, NULL, status);
  float result = out ? *(float *)TF_TensorData(out) : -1;
  TF_DeleteTensor(in);
  if (out) TF_DeleteTensor(out);
  return result;
}

// while (v < limit) v = step(v)
static TF_Output loop(TF_Graph *g, TF_Output v, float limit, TF_Output (*step)(TF_Graph *, TF_Output)) {
  TF_WhileParams params = TF_NewWhile(g, &v, 1, status);
  OK();
  params.name = "loop";
  params.cond_output =
      binary(params.cond_graph, "Less", params.cond_inputs[0], number(params.cond_graph, limit));
  params.body_outputs[0] = step(params.body_graph, params.body_inputs[0]);
  TF_Output result = {NULL, 0};
  TF_FinishWhile(&params, status, &result);
  return result;
}

static TF_Output square(TF_Graph *g, TF_Output v) { return binary(g, "Mul", v, v); }
static TF_Output inner(TF_Graph *g, TF_Output v) { return loop(g, binary(g, "Add", v, v), 10, square); }
static TF_Output outer_value(TF_Graph *g, TF_Output v) { (void)g, (void)v; return x; }
static TF_Output boolean(TF_Graph *g, TF_Output v) { return binary(g, "Less", v, v); }

// From 1 this is 2 * (2x)^4.
static void nested_loops_have_three_derivatives(void) {
  TF_Output y = loop(graph, x, 20, inner), d1 = gradient(y), d2 = gradient(d1);
  EXPECT(at(1, y) == 32 && at(1, d1) == 128 && at(1, d2) == 384 && at(1, gradient(d2)) == 768);
  EXPECT(at(50, y) == 50 && at(50, d1) == 1);
}

static void gradients_are_exported(void) {
  TF_Output y = loop(graph, x, 100, square), dx;
  TF_AddGradientsWithPrefix(graph, "slope", &y, 1, &x, 1, NULL, status, &dx);
  TF_AddGradientsWithPrefix(graph, "slope", &y, 1, &x, 1, NULL, status, &dx);
  FAILED(TF_INVALID_ARGUMENT, "slope");
  TF_Buffer *bytes = TF_NewBuffer();
  TF_GraphToGraphDef(graph, bytes, status);
  OK();
  FILE *file = fopen(arguments[2], "wb");
  EXPECT(file && fwrite(bytes->data, bytes->length, 1, file) == 1 && !fclose(file));
  TF_DeleteBuffer(bytes);
}

static void a_bad_loop_is_refused(void) {
  loop(graph, x, 1, outer_value);
  FAILED(TF_INVALID_ARGUMENT, "another graph");
  loop(graph, x, 1, boolean);
  FAILED(TF_INVALID_ARGUMENT, "bool");
  TF_WhileParams params = TF_NewWhile(graph, &x, 1, status);
  TF_AbortWhile(&params);
  TF_NewWhile(graph, NULL, 0, status);
  FAILED(TF_INVALID_ARGUMENT, "input");
}

static void a_timeout_stops_an_endless_loop(void) {
  TF_Output y = loop(graph, x, 100, square);
  TF_Buffer *fifty_ms = TF_NewBufferFromString("\x10\x32", 2);
  TF_Tensor *in = scalar(1), *out = in;
  TF_SessionRun(session, fifty_ms, &x, &in, 1, &y, &out, 1, NULL, 0, NULL, status);
  EXPECT(TF_GetCode(status) == TF_DEADLINE_EXCEEDED && !out);
  TF_DeleteTensor(in);
  TF_DeleteBuffer(fifty_ms);
}

static void an_open_session_sees_edits_and_keeps_its_variables(void) {
  TF_OperationDescription *d = begin(graph, "VariableV2");
  TF_SetAttrType(d, "dtype", TF_FLOAT);
  TF_SetAttrShape(d, "shape", NULL, 0);
  TF_Output v = finish(d);
  EXPECT(at(5, binary(graph, "Assign", v, x)) == 5);
  TF_Output y = binary(graph, "Mul", x, x), z = unary(graph, "Neg", y);
  EXPECT(at(3, y) == 9);
  TF_UpdateEdge(graph, v, (TF_Input){y.oper, 1}, status);
  EXPECT(at(3, y) == 15);
  TF_UpdateEdge(graph, z, (TF_Input){y.oper, 0}, status);
  FAILED(TF_INVALID_ARGUMENT, "cycle");
  TF_UpdateEdge(graph, x, (TF_Input){y.oper, 2}, status);
  FAILED(TF_OUT_OF_RANGE, "input 2");
  TF_AddOperationControlInput(graph, y.oper, z.oper);
  at(3, y);
  FAILED(TF_INVALID_ARGUMENT, "cycle");
  TF_RemoveAllControlInputs(graph, y.oper);
  TF_SetRequestedDevice(graph, y.oper, "/cpu:0");
  EXPECT(at(3, z) == -15 && !strcmp(TF_OperationDevice(y.oper), "/cpu:0"));
}

static void shapes_and_attrs_are_inferred(void) {
  TF_Output a = input(graph, (int64_t[]){-1, 3}, 2), b = input(graph, (int64_t[]){3, 4}, 2);
  TF_Output product = binary(graph, "MatMul", a, b);
  int64_t dims[2];
  TF_GraphGetTensorShape(graph, product, dims, 2, status);
  EXPECT(dims[0] == -1 && dims[1] == 4 && TF_OperationOutputType(product) == TF_FLOAT);
  TF_GraphSetTensorShape(graph, product, (int64_t[]){7, -1}, 2, status);
  TF_Output flat = binary(graph, "Reshape", input(graph, NULL, -1), unary(graph, "Shape", product));
  TF_GraphGetTensorShape(graph, flat, dims, 2, status);
  EXPECT(dims[0] == 7 && dims[1] == 4);
  TF_GraphSetTensorShape(graph, product, (int64_t[]){7, 5}, 2, status);
  FAILED(TF_INVALID_ARGUMENT, "[7,4]");

  TF_OperationDescription *d = begin(graph, "AddN");
  TF_AddInputList(d, (TF_Output[]){b, b, b}, 3);
  TF_Output sum = finish(d);
  TF_OperationGetAttrInt(sum.oper, "N", dims, status);
  EXPECT(dims[0] == 3 && TF_OperationOutputNumConsumers(b) == 4);
  TF_OperationGetAttrInt(sum.oper, "T", dims, status);
  FAILED(TF_INVALID_ARGUMENT, "'T'");

  TF_Tensor *value;
  EXPECT(!TF_TryEvaluateConstant(graph, sum, &value, status));
  EXPECT(TF_TryEvaluateConstant(graph, square(graph, number(graph, 3)), &value, status));
  EXPECT(*(float *)TF_TensorData(value) == 9);
  TF_DeleteTensor(value);
}

static void a_feed_need_not_have_its_placeholders_shape(void) {
  x = input(graph, (int64_t[]){2}, 1);
  EXPECT(at(3, square(graph, x)) == 9);
}

static void a_bad_operation_is_refused(void) {
  TF_Output m = input(graph, (int64_t[]){3, 4}, 2);
  EXPECT(!binary(graph, "MatMul", m, m).oper && TF_GetCode(status) == TF_INVALID_ARGUMENT);
  binary(graph, "Add", x, boolean(graph, x));
  FAILED(TF_INVALID_ARGUMENT, "bool");
  unary(graph, "Add", x);
  FAILED(TF_INVALID_ARGUMENT, "2 inputs");
  unary(graph, "Cast", x);
  FAILED(TF_INVALID_ARGUMENT, "DstT");
  unary(graph, "Neg", (TF_Output){x.oper, 1});
  FAILED(TF_OUT_OF_RANGE, "output 1");
  unary(graph, "Invented", x);
  FAILED(TF_NOT_FOUND, "Invented");
  finish(TF_NewOperation(graph, "NoOp", "x"));
  FAILED(TF_INVALID_ARGUMENT, "'x'");
  EXPECT(!TF_NewServer("", 0, status) && TF_GetCode(status) == TF_UNIMPLEMENTED);
}

static void attrs_must_have_allowed_values(void) {
  TF_OperationDescription *d = begin(graph, "BiasAddGrad");
  TF_AddInput(d, x);
  TF_SetAttrString(d, "data_format", "NWHC", 4);
  finish(d);
  FAILED(TF_INVALID_ARGUMENT, "one of 'NHWC', 'NCHW'");
  binary(graph, "BitwiseAnd", x, x);
  FAILED(TF_INVALID_ARGUMENT, "'T' cannot be float32");
  d = begin(graph, "SpaceToDepth");
  TF_AddInput(d, x);
  TF_SetAttrInt(d, "block_size", 1);
  finish(d);
  FAILED(TF_INVALID_ARGUMENT, "must be at least 2");
  d = begin(graph, "FIFOQueueV2");
  TF_SetAttrTypeList(d, "component_types", NULL, 0);
  finish(d);
  FAILED(TF_INVALID_ARGUMENT, "at least 1 items");
}

static void a_quantized_tensor_keeps_its_type(void) {
  const TF_DataType types[] = {TF_QINT8, TF_QUINT8, TF_QINT16, TF_QUINT16, TF_QINT32};
  for (size_t i = 0; i < sizeof types / sizeof *types; i++) {
    TF_Tensor *given = TF_AllocateTensor(types[i], NULL, 0, TF_DataTypeSize(types[i])), *got[4];
    *(char *)TF_TensorData(given) = 7;
    TF_OperationDescription *d = begin(graph, "Const");
    TF_SetAttrType(d, "dtype", types[i]);
    TF_SetAttrTensor(d, "value", given, status);
    TF_Output constant = finish(d);
    OK();
    TF_Output copy = unary(graph, "Identity", constant);
    TF_OperationGetAttrTensor(constant.oper, "value", &got[0], status);
    EXPECT(TF_TryEvaluateConstant(graph, copy, &got[1], status));
    TF_SessionRun(session, NULL, NULL, NULL, 0, &copy, &got[2], 1, NULL, 0, NULL, status);
    OK();
    TF_SessionRun(session, NULL, &constant, &given, 1, &copy, &got[3], 1, NULL, 0, NULL, status);
    OK();
    for (int j = 0; j < 4; j++) {
      EXPECT(TF_TensorType(got[j]) == types[i] && *(char *)TF_TensorData(got[j]) == 7);
      TF_DeleteTensor(got[j]);
    }
    TF_DeleteTensor(given);
  }
}

static TF_Function *function(const char *name, int inputs, const char *op) {
  TF_Graph *body = TF_NewGraph();
  TF_Output in[2] = {input(body, NULL, -1)};
  in[1] = inputs == 2 ? input(body, NULL, -1) : in[0];
  TF_Output out = binary(body, op, in[0], in[1]);
  TF_Function *made =
      TF_GraphToFunction(body, name, 0, -1, NULL, inputs, in, 1, &out, NULL, NULL, NULL, status);
  OK();
  TF_DeleteGraph(body);
  return made;
}

static void a_function_uses_its_own_gradient(void) {
  TF_Function *f = function("f", 1, "Mul"), *g = function("g", 2, "Add");
  TF_Function *clash = function("f", 1, "Add");
  TF_GraphCopyFunction(graph, f, g, status);
  TF_Output y = unary(graph, "f", x);
  EXPECT(at(5, y) == 25 && at(5, gradient(y)) == 6);
  TF_GraphCopyFunction(graph, clash, NULL, status);
  FAILED(TF_INVALID_ARGUMENT, "'f'");
  TF_DeleteFunction(f);
  TF_DeleteFunction(g);
  TF_DeleteFunction(clash);
}

static void an_import_is_rewired_and_atomic(void) {
  TF_Output y = loop(graph, x, 100, square), copy;
  TF_Buffer *bytes = TF_NewBuffer();
  TF_GraphToGraphDef(graph, bytes, status);
  TF_ImportGraphDefOptions *options = TF_NewImportGraphDefOptions();
  TF_ImportGraphDefOptionsAddInputMapping(options, "x", 0, boolean(graph, x));
  TF_ImportGraphDefOptionsAddReturnOutput(options, TF_OperationName(y.oper), 0);
  TF_ImportGraphDefOptionsSetPrefix(options, "copy");
  TF_GraphImportGraphDef(graph, bytes, options, status);
  FAILED(TF_INVALID_ARGUMENT, "bool");
  EXPECT(!TF_GraphOperationByName(graph, "copy/x"));
  TF_ImportGraphDefOptionsAddInputMapping(options, "x", 0, binary(graph, "Add", x, x));
  TF_ImportGraphDefResults *results = TF_GraphImportGraphDefWithResults(graph, bytes, options, status);
  OK();
  int count;
  TF_Output *outputs;
  TF_ImportGraphDefResultsReturnOutputs(results, &count, &outputs);
  copy = outputs[0];
  EXPECT(count == 1 && at(3, y) == 6561 && at(3, copy) == 1296);
  TF_DeleteImportGraphDefResults(results);
  TF_DeleteImportGraphDefOptions(options);
  TF_DeleteBuffer(bytes);
}

static void count_call(void *data, size_t length, void *count) { (void)data, (void)length, ++*(int *)count; }

static void a_tensor_gives_its_memory_back_once(void) {
  float data = 2;
  int calls = 0;
  EXPECT(!TF_NewTensor(TF_FLOAT, (int64_t[]){2}, 1, &data, sizeof data, count_call, &calls) && calls == 1);
  TF_Tensor *in = TF_NewTensor(TF_FLOAT, NULL, 0, &data, sizeof data, count_call, &calls), *out;
  TF_Output y = unary(graph, "Identity", x);
  TF_SessionRun(session, NULL, &x, &in, 1, &y, &out, 1, NULL, 0, NULL, status);
  data = 3;
  TF_DeleteTensor(in);
  EXPECT(calls == 2 && *(float *)TF_TensorData(out) == 2);
  TF_DeleteTensor(out);
}

static void a_saved_model_takes_and_gives_strings(void) {
  char folder[4096];
  snprintf(folder, sizeof folder, "%s/session_model", arguments[1]);
  TF_SessionOptions *options = TF_NewSessionOptions();
  TF_Buffer *meta_graph = TF_NewBuffer();
  const char *tag = "serve", *words[] = {"branch", "a word too long to be stored in place"};
  TF_Session *loaded = TF_LoadSessionFromSavedModel(options, NULL, folder, &tag, 1, graph, meta_graph, status);
  EXPECT(loaded && meta_graph->length > 0);
  TF_Tensor *in = TF_AllocateTensor(TF_STRING, (int64_t[]){2}, 1, 2 * sizeof(TF_TString)), *out[2];
  TF_TString *strings = TF_TensorData(in);
  for (int i = 0; i < 2; i++) TF_TString_Init(&strings[i]), TF_TString_Copy(&strings[i], words[i], strlen(words[i]));
  TF_Output word = named("word"), fetches[] = {named("ids"), unary(graph, "Identity", word)};
  TF_SessionRun(loaded, NULL, &word, &in, 1, fetches, out, 2, NULL, 0, NULL, status);
  OK();
  for (int i = 0; i < 2; i++) {
    TF_TString *echo = (TF_TString *)TF_TensorData(out[1]) + i;
    EXPECT(((int64_t *)TF_TensorData(out[0]))[i] == (i ? -1 : 1));
    EXPECT(TF_TString_GetSize(echo) == strlen(words[i]) && !strcmp(TF_TString_GetDataPointer(echo), words[i]));
    TF_TString_Dealloc(&strings[i]);
  }
  TF_DeleteTensor(in);
  TF_DeleteTensor(out[0]);
  TF_DeleteTensor(out[1]);
  TF_DeleteBuffer(meta_graph);
  TF_DeleteSession(loaded, status);
  TF_DeleteSessionOptions(options);
}

static void *run_often(void *y) {
  status = TF_NewStatus();
  for (int i = 0; i < 50; i++) EXPECT(at(i, *(TF_Output *)y) == i * i);
  TF_DeleteStatus(status);
  return NULL;
}

static void threads_run_while_the_graph_grows(void) {
  TF_Output y = square(graph, x);
  pthread_t threads[3];
  for (int i = 0; i < 3; i++) pthread_create(&threads[i], NULL, run_often, &y);
  for (int i = 0; i < 5; i++) EXPECT(at(0, number(graph, i)) == i);
  for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
}

int main(int count, char **values) {
  void (*checks[])(void) = {
      nested_loops_have_three_derivatives, gradients_are_exported, a_bad_loop_is_refused,
      a_timeout_stops_an_endless_loop, an_open_session_sees_edits_and_keeps_its_variables,
      shapes_and_attrs_are_inferred, a_bad_operation_is_refused, a_function_uses_its_own_gradient,
      an_import_is_rewired_and_atomic, a_tensor_gives_its_memory_back_once,
      a_saved_model_takes_and_gives_strings, threads_run_while_the_graph_grows,
      a_feed_need_not_have_its_placeholders_shape, attrs_must_have_allowed_values,
      a_quantized_tensor_keeps_its_type};
  arguments = values;
  status = TF_NewStatus();
  EXPECT(count == 3);
  TF_SessionOptions *options = TF_NewSessionOptions();
  TF_SetConfig(options, "\x10\x01", 2, status);  // One thread.
  for (size_t i = 0; i < sizeof checks / sizeof *checks; i++) {
    graph = TF_NewGraph();
    session = TF_NewSession(graph, options, status);
    TF_OperationDescription *d = TF_NewOperation(graph, "Placeholder", "x");
    TF_SetAttrType(d, "dtype", TF_FLOAT);
    x = finish(d);
    checks[i]();
    TF_DeleteGraph(graph);
    TF_CloseSession(session, status);
    TF_DeleteSession(session, status);
  }
  TF_DeleteSessionOptions(options);
  TF_DeleteStatus(status);
  puts("all passed");
}

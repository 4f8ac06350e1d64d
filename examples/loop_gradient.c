// Squares x until it reaches 100, and differentiates that loop twice.
#include <stdio.h>
#include <stdlib.h>

#include "tensorflow/c/c_api.h"

static TF_Status *status;

static void check(void) {
  if (TF_GetCode(status) == TF_OK) return;
  fprintf(stderr, "%s\n", TF_Message(status));
  exit(1);
}

static TF_Tensor *scalar(double value) {
  TF_Tensor *tensor = TF_AllocateTensor(TF_DOUBLE, NULL, 0, sizeof value);
  *(double *)TF_TensorData(tensor) = value;
  return tensor;
}

static TF_Output finish(TF_OperationDescription *description) {
  TF_Output output = {TF_FinishOperation(description, status), 0};
  check();
  return output;
}

static TF_Output binary(TF_Graph *graph, const char *op, TF_Output a, TF_Output b) {
  TF_OperationDescription *description = TF_NewOperation(graph, op, op);
  TF_AddInput(description, a);
  TF_AddInput(description, b);
  return finish(description);
}

int main(void) {
  status = TF_NewStatus();
  TF_Graph *graph = TF_NewGraph();
  TF_Tensor *start = scalar(2), *limit = scalar(100), *values[3];

  TF_OperationDescription *description = TF_NewOperation(graph, "Placeholder", "x");
  TF_SetAttrType(description, "dtype", TF_DOUBLE);
  TF_Output x = finish(description), y[3];

  TF_WhileParams loop = TF_NewWhile(graph, &x, 1, status);
  check();
  description = TF_NewOperation(loop.cond_graph, "Const", "limit");
  TF_SetAttrType(description, "dtype", TF_DOUBLE);
  TF_SetAttrTensor(description, "value", limit, status);
  loop.name = "grow";
  loop.cond_output = binary(loop.cond_graph, "Less", loop.cond_inputs[0], finish(description));
  loop.body_outputs[0] = binary(loop.body_graph, "Mul", loop.body_inputs[0], loop.body_inputs[0]);
  TF_FinishWhile(&loop, status, &y[0]);
  check();

  for (int order = 1; order <= 2; order++) {
    TF_AddGradients(graph, &y[order - 1], 1, &x, 1, NULL, status, &y[order]);
    check();
  }

  TF_SessionOptions *options = TF_NewSessionOptions();
  TF_Session *session = TF_NewSession(graph, options, status);
  check();
  TF_SessionRun(session, NULL, &x, &start, 1, y, values, 3, NULL, 0, NULL, status);
  check();
  for (int order = 0; order <= 2; order++) {
    printf("derivative %d: %g\n", order, *(double *)TF_TensorData(values[order]));
    TF_DeleteTensor(values[order]);
  }

  TF_DeleteSession(session, status);
  TF_DeleteSessionOptions(options);
  TF_DeleteTensor(start);
  TF_DeleteTensor(limit);
  TF_DeleteGraph(graph);
  TF_DeleteStatus(status);
}

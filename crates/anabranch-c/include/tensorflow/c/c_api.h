/* TensorFlow's C API, as anabranch offers it.
 *
 * A TF_Status argument tells how a call went. What TF_NewThing gives, TF_DeleteThing frees; deleting
 * null does nothing. No other pointer to an object may be null unless its function says so.
 *
 * Generated from the library's source: ANABRANCH_BLESS=1 cargo test -p anabranch-c */

#ifndef TENSORFLOW_C_C_API_H_
#define TENSORFLOW_C_C_API_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum TF_Code {
  TF_OK = 0, TF_CANCELLED = 1, TF_UNKNOWN = 2, TF_INVALID_ARGUMENT = 3, TF_DEADLINE_EXCEEDED = 4,
  TF_NOT_FOUND = 5, TF_ALREADY_EXISTS = 6, TF_PERMISSION_DENIED = 7, TF_RESOURCE_EXHAUSTED = 8,
  TF_FAILED_PRECONDITION = 9, TF_ABORTED = 10, TF_OUT_OF_RANGE = 11, TF_UNIMPLEMENTED = 12,
  TF_INTERNAL = 13, TF_UNAVAILABLE = 14, TF_DATA_LOSS = 15, TF_UNAUTHENTICATED = 16
} TF_Code;

typedef enum TF_DataType {
  TF_FLOAT = 1, TF_DOUBLE = 2, TF_INT32 = 3, TF_UINT8 = 4, TF_INT16 = 5, TF_INT8 = 6, TF_STRING = 7,
  TF_COMPLEX64 = 8, TF_COMPLEX = 8, TF_INT64 = 9, TF_BOOL = 10, TF_QINT8 = 11, TF_QUINT8 = 12,
  TF_QINT32 = 13, TF_BFLOAT16 = 14, TF_QINT16 = 15, TF_QUINT16 = 16, TF_UINT16 = 17,
  TF_COMPLEX128 = 18, TF_HALF = 19, TF_RESOURCE = 20, TF_VARIANT = 21, TF_UINT32 = 22, TF_UINT64 = 23,
  TF_FLOAT8_E5M2 = 24, TF_FLOAT8_E4M3FN = 25, TF_FLOAT8_E4M3FNUZ = 26, TF_FLOAT8_E4M3B11FNUZ = 27,
  TF_FLOAT8_E5M2FNUZ = 28, TF_INT4 = 29, TF_UINT4 = 30, TF_INT2 = 31, TF_UINT2 = 32,
  TF_FLOAT4_E2M1FN = 33
} TF_DataType;

typedef enum TF_AttrType {
  TF_ATTR_STRING = 0, TF_ATTR_INT = 1, TF_ATTR_FLOAT = 2, TF_ATTR_BOOL = 3, TF_ATTR_TYPE = 4,
  TF_ATTR_SHAPE = 5, TF_ATTR_TENSOR = 6, TF_ATTR_PLACEHOLDER = 7, TF_ATTR_FUNC = 8
} TF_AttrType;

typedef enum TF_TString_Type {
  TF_TSTR_SMALL = 0, TF_TSTR_LARGE = 1, TF_TSTR_OFFSET = 2, TF_TSTR_VIEW = 3
} TF_TString_Type;

// The accessors that TensorFlow's headers inline.
#define TF_TString_Init TF_StringInit
#define TF_TString_Copy TF_StringCopy
#define TF_TString_AssignView TF_StringAssignView
#define TF_TString_GetType TF_StringGetType
#define TF_TString_GetSize TF_StringGetSize
#define TF_TString_GetCapacity TF_StringGetCapacity
#define TF_TString_GetDataPointer TF_StringGetDataPointer
#define TF_TString_Dealloc TF_StringDealloc

typedef struct TF_ApiDefMap TF_ApiDefMap;

// The devices of a session: one processor.
typedef struct TF_DeviceList TF_DeviceList;

// A function, which a graph can call by name once it has been copied there.
typedef struct TF_Function TF_Function;

// Has no fields yet; pass null.
typedef struct TF_FunctionOptions TF_FunctionOptions;

// A graph of operations. Threads may share it, and it lasts as long as any session on it.
typedef struct TF_Graph TF_Graph;

// How to import a GraphDef. Names given here are those in the GraphDef.
typedef struct TF_ImportGraphDefOptions TF_ImportGraphDefOptions;

// What an import was asked to return. The arrays that it gives last as long as it does.
typedef struct TF_ImportGraphDefResults TF_ImportGraphDefResults;

typedef struct TF_Library TF_Library;

// A node of a graph, which lasts as long as the graph.
typedef struct TF_Operation TF_Operation;

// An operation being described, until TF_FinishOperation adds it to its graph.
typedef struct TF_OperationDescription TF_OperationDescription;

typedef struct TF_Server TF_Server;

// Runs a graph, and holds its variables. Threads may share it.
typedef struct TF_Session TF_Session;

// The settings of a new session.
typedef struct TF_SessionOptions TF_SessionOptions;

// The outcome of a call: a code, and a message if that is not TF_OK.
typedef struct TF_Status TF_Status;

// A dense, row-major array. The elements of a TF_STRING tensor are TF_TString.
typedef struct TF_Tensor TF_Tensor;

// Bytes, and the function that frees them. A buffer that a call is to fill must be empty.
typedef struct TF_Buffer {
  const void *data;
  size_t length;
  void (*data_deallocator)(void *data, size_t length);
} TF_Buffer;

// One output of an operation.
typedef struct TF_Output {
  struct TF_Operation *oper;
  int index;
} TF_Output;

// One input of an operation.
typedef struct TF_Input {
  struct TF_Operation *oper;
  int index;
} TF_Input;

// What an attr holds.
typedef struct TF_AttrMetadata {
  unsigned char is_list;
  // The number of items, or -1 for a single value.
  int64_t list_size;
  TF_AttrType type;
  // The bytes of all strings, or the dimensions of all shapes; otherwise -1.
  int64_t total_size;
} TF_AttrMetadata;

// A string of bytes. All zeros is the empty string.
typedef struct TF_TString {
  size_t words[3];
} TF_TString;

// A loop being built. The caller sets `cond_output`, `body_outputs` and `name`.
typedef struct TF_WhileParams {
  // The number of loop variables, and so the length of each array here.
  int ninputs;
  struct TF_Graph *cond_graph;
  // The loop variables, in `cond_graph`.
  const struct TF_Output *cond_inputs;
  // A boolean scalar of `cond_graph`: whether to make another trip.
  struct TF_Output cond_output;
  struct TF_Graph *body_graph;
  // The loop variables, in `body_graph`.
  const struct TF_Output *body_inputs;
  // Their next values, in `body_graph`.
  struct TF_Output *body_outputs;
  // The prefix of the loop's operations.
  const char *name;
} TF_WhileParams;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

struct TF_Buffer *TF_NewBuffer(void);

// A buffer with a copy of these bytes.
struct TF_Buffer *TF_NewBufferFromString(const void *bytes, size_t length);

void TF_DeleteBuffer(struct TF_Buffer *buffer);

struct TF_Buffer TF_GetBuffer(const struct TF_Buffer *buffer);

// Begins an operation. `op_type` is an op's name, or that of one of the graph's functions.
struct TF_OperationDescription *TF_NewOperation(struct TF_Graph *graph,
                                                const char *op_type,
                                                const char *name);

// Adds the operation to its graph, or gives null. Either way the description is freed.
struct TF_Operation *TF_FinishOperation(struct TF_OperationDescription *desc,
                                        struct TF_Status *status);

// The same as TF_NewOperation.
struct TF_OperationDescription *TF_NewOperationLocked(struct TF_Graph *graph,
                                                      const char *op_type,
                                                      const char *name);

// The same as TF_FinishOperation.
struct TF_Operation *TF_FinishOperationLocked(struct TF_OperationDescription *desc,
                                              struct TF_Status *status);

void TF_SetDevice(struct TF_OperationDescription *desc, const char *device);

void TF_AddInput(struct TF_OperationDescription *desc, struct TF_Output input);

// Gives an input that takes any number of tensors.
void TF_AddInputList(struct TF_OperationDescription *desc,
                     const struct TF_Output *inputs,
                     int count);

// Makes the operation wait for another.
void TF_AddControlInput(struct TF_OperationDescription *desc, const struct TF_Operation *input);

// Records that the operation belongs on the same device as another.
void TF_ColocateWith(struct TF_OperationDescription *desc, const struct TF_Operation *other);

// Makes `oper` wait for `input`. If that closes a cycle, runs fail until it is removed.
void TF_AddOperationControlInput(const struct TF_Graph *graph,
                                 const struct TF_Operation *oper,
                                 const struct TF_Operation *input);

void TF_RemoveAllControlInputs(const struct TF_Graph *graph, const struct TF_Operation *oper);

void TF_SetRequestedDevice(const struct TF_Graph *graph,
                           const struct TF_Operation *oper,
                           const char *device);

// Sets an attr from a serialized AttrValue.
void TF_SetAttr(const struct TF_Graph *graph,
                const struct TF_Operation *oper,
                const char *name,
                const struct TF_Buffer *value,
                struct TF_Status *status);

void TF_ClearAttr(const struct TF_Graph *graph,
                  const struct TF_Operation *oper,
                  const char *name,
                  struct TF_Status *status);

// Feeds an input from another output, of the same type and a compatible shape. The only cycle that
// this may close is a loop's, from a NextIteration to a Merge.
void TF_UpdateEdge(const struct TF_Graph *graph,
                   struct TF_Output source,
                   struct TF_Input input,
                   struct TF_Status *status);

// Makes a function of the operations `opers`, or if `num_opers` is -1, of all but the inputs.
// `output_names`, `options` and `description` may be null.
struct TF_Function *TF_GraphToFunction(const struct TF_Graph *graph,
                                       const char *name,
                                       unsigned char append_hash_to_name,
                                       int num_opers,
                                       const struct TF_Operation *const *opers,
                                       int num_inputs,
                                       const struct TF_Output *inputs,
                                       int num_outputs,
                                       const struct TF_Output *outputs,
                                       const char *const *output_names,
                                       const struct TF_FunctionOptions *options,
                                       const char *description,
                                       struct TF_Status *status);

// Like TF_GraphToFunction, with operations that every call must run.
struct TF_Function *TF_GraphToFunctionWithControlOutputs(const struct TF_Graph *graph,
                                                         const char *name,
                                                         unsigned char append_hash_to_name,
                                                         int num_opers,
                                                         const struct TF_Operation *const *opers,
                                                         int num_inputs,
                                                         const struct TF_Output *inputs,
                                                         int num_outputs,
                                                         const struct TF_Output *outputs,
                                                         const char *const *output_names,
                                                         int num_control_outputs,
                                                         const struct TF_Operation *const *control_outputs,
                                                         const char *const *control_output_names,
                                                         const struct TF_FunctionOptions *_options,
                                                         const char *description,
                                                         struct TF_Status *status);

struct TF_Function *TF_FunctionImportFunctionDef(const void *proto,
                                                 size_t length,
                                                 struct TF_Status *status);

void TF_FunctionToFunctionDef(const struct TF_Function *function,
                              struct TF_Buffer *function_def,
                              struct TF_Status *status);

const char *TF_FunctionName(const struct TF_Function *function);

void TF_FunctionSetAttrValueProto(struct TF_Function *function,
                                  const char *name,
                                  const void *proto,
                                  size_t length,
                                  struct TF_Status *status);

void TF_FunctionGetAttrValueProto(const struct TF_Function *function,
                                  const char *name,
                                  struct TF_Buffer *value,
                                  struct TF_Status *status);

void TF_DeleteFunction(struct TF_Function *function);

// Copies a function into a graph. `gradient` may be null; if not, it takes the function's inputs and
// the gradients of its outputs, and gives the gradients of its inputs.
void TF_GraphCopyFunction(const struct TF_Graph *graph,
                          const struct TF_Function *function,
                          const struct TF_Function *gradient,
                          struct TF_Status *status);

int TF_GraphNumFunctions(const struct TF_Graph *graph);

// Gives copies of the graph's functions, which the caller deletes, and their number.
int TF_GraphGetFunctions(const struct TF_Graph *graph,
                         struct TF_Function **functions,
                         int max_functions,
                         struct TF_Status *status);

struct TF_AttrMetadata TF_OperationGetAttrMetadata(const struct TF_Operation *oper,
                                                   const char *name,
                                                   struct TF_Status *status);

// Copies the bytes, with no terminator.
void TF_OperationGetAttrString(const struct TF_Operation *oper,
                               const char *name,
                               void *value,
                               size_t max_length,
                               struct TF_Status *status);

// Copies the strings into `storage`, and points `values` at them.
void TF_OperationGetAttrStringList(const struct TF_Operation *oper,
                                   const char *name,
                                   void **values,
                                   size_t *lengths,
                                   int max_values,
                                   void *storage,
                                   size_t storage_size,
                                   struct TF_Status *status);

void TF_OperationGetAttrInt(const struct TF_Operation *oper,
                            const char *name,
                            int64_t *value,
                            struct TF_Status *status);

void TF_OperationGetAttrIntList(const struct TF_Operation *oper,
                                const char *name,
                                int64_t *values,
                                int max_values,
                                struct TF_Status *status);

void TF_OperationGetAttrFloat(const struct TF_Operation *oper,
                              const char *name,
                              float *value,
                              struct TF_Status *status);

void TF_OperationGetAttrFloatList(const struct TF_Operation *oper,
                                  const char *name,
                                  float *values,
                                  int max_values,
                                  struct TF_Status *status);

void TF_OperationGetAttrBool(const struct TF_Operation *oper,
                             const char *name,
                             unsigned char *value,
                             struct TF_Status *status);

void TF_OperationGetAttrBoolList(const struct TF_Operation *oper,
                                 const char *name,
                                 unsigned char *values,
                                 int max_values,
                                 struct TF_Status *status);

void TF_OperationGetAttrType(const struct TF_Operation *oper,
                             const char *name,
                             TF_DataType *value,
                             struct TF_Status *status);

void TF_OperationGetAttrTypeList(const struct TF_Operation *oper,
                                 const char *name,
                                 TF_DataType *values,
                                 int max_values,
                                 struct TF_Status *status);

// Gives a copy, which the caller deletes.
void TF_OperationGetAttrTensor(const struct TF_Operation *oper,
                               const char *name,
                               struct TF_Tensor **value,
                               struct TF_Status *status);

void TF_OperationGetAttrTensorList(const struct TF_Operation *oper,
                                   const char *name,
                                   struct TF_Tensor **values,
                                   int max_values,
                                   struct TF_Status *status);

void TF_OperationGetAttrShape(const struct TF_Operation *oper,
                              const char *name,
                              int64_t *dims,
                              int num_dims,
                              struct TF_Status *status);

// Copies the dimensions into `storage`, and points `dims` at them.
void TF_OperationGetAttrShapeList(const struct TF_Operation *oper,
                                  const char *name,
                                  int64_t **dims,
                                  int *num_dims,
                                  int max_values,
                                  int64_t *storage,
                                  int storage_size,
                                  struct TF_Status *status);

void TF_OperationGetAttrTensorShapeProto(const struct TF_Operation *oper,
                                         const char *name,
                                         struct TF_Buffer *value,
                                         struct TF_Status *status);

// Gives new buffers, which the caller deletes.
void TF_OperationGetAttrTensorShapeProtoList(const struct TF_Operation *oper,
                                             const char *name,
                                             struct TF_Buffer **values,
                                             int max_values,
                                             struct TF_Status *status);

void TF_OperationGetAttrValueProto(const struct TF_Operation *oper,
                                   const char *name,
                                   struct TF_Buffer *value,
                                   struct TF_Status *status);

int TF_OperationGetNumAttrs(const struct TF_Operation *oper);

// The length of the name of attr number `index`, or -1 if there is no such attr.
int TF_OperationGetAttrNameLength(const struct TF_Operation *oper, int index);

// Copies the name of attr number `index`, with no terminator.
void TF_OperationGetAttrName(const struct TF_Operation *oper,
                             int index,
                             char *output,
                             struct TF_Status *status);

// TF_AddGradientsWithPrefix with a null prefix.
void TF_AddGradients(const struct TF_Graph *graph,
                     const struct TF_Output *y,
                     int ny,
                     const struct TF_Output *x,
                     int nx,
                     const struct TF_Output *dx,
                     struct TF_Status *status,
                     struct TF_Output *dy);

// Adds the gradient of the sum of all `y` by each `x`, and writes those `nx` outputs to `dy`. `dx` is
// null, or weights the elements of each `y`. An `x` that `y` depends on only through StopGradient gets
// a null operation; one that it does not depend on at all is an error. The new operations are under
// `prefix`, which must be unused, or under a fresh "gradients" if that is null.
void TF_AddGradientsWithPrefix(const struct TF_Graph *graph,
                               const char *prefix,
                               const struct TF_Output *y,
                               int ny,
                               const struct TF_Output *x,
                               int nx,
                               const struct TF_Output *dx,
                               struct TF_Status *status,
                               struct TF_Output *dy);

struct TF_Graph *TF_NewGraph(void);

void TF_DeleteGraph(struct TF_Graph *graph);

// The operation of this name, or null.
struct TF_Operation *TF_GraphOperationByName(const struct TF_Graph *graph, const char *name);

// The next operation, or null after the last. `*position` starts at zero.
struct TF_Operation *TF_GraphNextOperation(const struct TF_Graph *graph, size_t *position);

// Serializes the graph as a GraphDef that TensorFlow can run, gradients included.
void TF_GraphToGraphDef(const struct TF_Graph *graph,
                        struct TF_Buffer *graph_def,
                        struct TF_Status *status);

// Serializes the graph's VersionDef.
void TF_GraphVersions(const struct TF_Graph *graph,
                      struct TF_Buffer *version_def,
                      struct TF_Status *status);

// Serializes the OpDef of an op or of one of the graph's functions.
void TF_GraphGetOpDef(const struct TF_Graph *graph,
                      const char *op,
                      struct TF_Buffer *op_def,
                      struct TF_Status *status);

// An OpList of every op that a graph may hold, including those that cannot run.
struct TF_Buffer *TF_GetAllOpList(void);

// A KernelList with one entry for each op that can run.
struct TF_Buffer *TF_GetAllRegisteredKernels(struct TF_Status *status);

// A KernelList that is empty unless this op can run.
struct TF_Buffer *TF_GetRegisteredKernelsForOp(const char *op, struct TF_Status *status);

// Adds the nodes and functions of a serialized GraphDef. Unknown ops fail only a run that needs them.
void TF_GraphImportGraphDef(const struct TF_Graph *graph,
                            const struct TF_Buffer *graph_def,
                            const struct TF_ImportGraphDefOptions *options,
                            struct TF_Status *status);

struct TF_ImportGraphDefResults *TF_GraphImportGraphDefWithResults(const struct TF_Graph *graph,
                                                                   const struct TF_Buffer *graph_def,
                                                                   const struct TF_ImportGraphDefOptions *options,
                                                                   struct TF_Status *status);

// `num_outputs` must be the number of outputs that the options ask for.
void TF_GraphImportGraphDefWithReturnOutputs(const struct TF_Graph *graph,
                                             const struct TF_Buffer *graph_def,
                                             const struct TF_ImportGraphDefOptions *options,
                                             struct TF_Output *outputs,
                                             int num_outputs,
                                             struct TF_Status *status);

struct TF_ImportGraphDefOptions *TF_NewImportGraphDefOptions(void);

void TF_DeleteImportGraphDefOptions(struct TF_ImportGraphDefOptions *options);

// Puts `prefix/` before the name of each new node.
void TF_ImportGraphDefOptionsSetPrefix(struct TF_ImportGraphDefOptions *options,
                                       const char *prefix);

// Gives a device to the new nodes that have none.
void TF_ImportGraphDefOptionsSetDefaultDevice(struct TF_ImportGraphDefOptions *options,
                                              const char *device);

// Whether a name that is taken gets a suffix, instead of being an error.
void TF_ImportGraphDefOptionsSetUniquifyNames(struct TF_ImportGraphDefOptions *options,
                                              unsigned char uniquify);

// Whether a prefix that is taken gets a suffix, instead of being an error.
void TF_ImportGraphDefOptionsSetUniquifyPrefix(struct TF_ImportGraphDefOptions *options,
                                               unsigned char uniquify);

// Makes the new nodes use a tensor of the graph in place of `name:index`.
void TF_ImportGraphDefOptionsAddInputMapping(struct TF_ImportGraphDefOptions *options,
                                             const char *name,
                                             int index,
                                             struct TF_Output replacement);

// Makes the new nodes wait for an operation of the graph in place of `name`.
void TF_ImportGraphDefOptionsRemapControlDependency(struct TF_ImportGraphDefOptions *options,
                                                    const char *name,
                                                    struct TF_Operation *replacement);

// Makes all the new nodes wait for an operation of the graph.
void TF_ImportGraphDefOptionsAddControlDependency(struct TF_ImportGraphDefOptions *options,
                                                  const struct TF_Operation *oper);

void TF_ImportGraphDefOptionsAddReturnOutput(struct TF_ImportGraphDefOptions *options,
                                             const char *name,
                                             int index);

int TF_ImportGraphDefOptionsNumReturnOutputs(const struct TF_ImportGraphDefOptions *options);

void TF_ImportGraphDefOptionsAddReturnOperation(struct TF_ImportGraphDefOptions *options,
                                                const char *name);

int TF_ImportGraphDefOptionsNumReturnOperations(const struct TF_ImportGraphDefOptions *options);

void TF_ImportGraphDefResultsReturnOutputs(struct TF_ImportGraphDefResults *results,
                                           int *count,
                                           struct TF_Output **outputs);

void TF_ImportGraphDefResultsReturnOperations(struct TF_ImportGraphDefResults *results,
                                              int *count,
                                              struct TF_Operation ***opers);

// The mappings of tensors that the GraphDef neither has nor uses.
void TF_ImportGraphDefResultsMissingUnusedInputMappings(struct TF_ImportGraphDefResults *results,
                                                        int *count,
                                                        const char ***names,
                                                        int **indexes);

void TF_DeleteImportGraphDefResults(struct TF_ImportGraphDefResults *results);

const char *TF_OperationName(const struct TF_Operation *oper);

const char *TF_OperationOpType(const struct TF_Operation *oper);

const char *TF_OperationDevice(const struct TF_Operation *oper);

int TF_OperationNumOutputs(const struct TF_Operation *oper);

// The type of an output. That of a reference to a variable is 100 more than its elements'.
TF_DataType TF_OperationOutputType(struct TF_Output output);

// How many tensors the output argument of this name stands for.
int TF_OperationOutputListLength(const struct TF_Operation *oper,
                                 const char *arg_name,
                                 struct TF_Status *status);

int TF_OperationNumInputs(const struct TF_Operation *oper);

TF_DataType TF_OperationInputType(struct TF_Input input);

// How many tensors the input argument of this name stands for.
int TF_OperationInputListLength(const struct TF_Operation *oper,
                                const char *arg_name,
                                struct TF_Status *status);

// The output that feeds an input.
struct TF_Output TF_OperationInput(struct TF_Input input);

void TF_OperationAllInputs(const struct TF_Operation *oper,
                           struct TF_Output *inputs,
                           int max_inputs);

int TF_OperationOutputNumConsumers(struct TF_Output output);

// Lists the inputs that an output feeds, and gives how many it listed.
int TF_OperationOutputConsumers(struct TF_Output output, struct TF_Input *inputs, int max_inputs);

int TF_OperationNumControlInputs(const struct TF_Operation *oper);

int TF_OperationGetControlInputs(const struct TF_Operation *oper,
                                 struct TF_Operation **opers,
                                 int max_opers);

int TF_OperationNumControlOutputs(const struct TF_Operation *oper);

int TF_OperationGetControlOutputs(const struct TF_Operation *oper,
                                  struct TF_Operation **opers,
                                  int max_opers);

void TF_OperationToNodeDef(const struct TF_Operation *oper,
                           struct TF_Buffer *node_def,
                           struct TF_Status *status);

struct TF_SessionOptions *TF_NewSessionOptions(void);

// Only the empty target, which means this process, can open a session.
void TF_SetTarget(struct TF_SessionOptions *options, const char *target);

// Takes `intra_op_parallelism_threads` and `operation_timeout_in_ms` from a serialized ConfigProto.
void TF_SetConfig(struct TF_SessionOptions *options,
                  const void *proto,
                  size_t length,
                  struct TF_Status *status);

void TF_DeleteSessionOptions(struct TF_SessionOptions *options);

// Opens a session, which sees every later change to the graph.
struct TF_Session *TF_NewSession(struct TF_Graph *graph,
                                 const struct TF_SessionOptions *options,
                                 struct TF_Status *status);

// Imports the SavedModel's graph that has these tags into `graph`, and opens a session with its
// variables. `meta_graph_def`, unless null, is filled with its MetaGraphDef.
struct TF_Session *TF_LoadSessionFromSavedModel(const struct TF_SessionOptions *options,
                                                const struct TF_Buffer *_run_options,
                                                const char *folder,
                                                const char *const *tags,
                                                int num_tags,
                                                struct TF_Graph *graph,
                                                struct TF_Buffer *meta_graph_def,
                                                struct TF_Status *status);

// Stops the runs in progress, and refuses later ones.
void TF_CloseSession(const struct TF_Session *session, struct TF_Status *status);

void TF_DeleteSession(struct TF_Session *session, struct TF_Status *status);

// Catches up with the graph now, as the next run would.
void TF_ExtendSession(const struct TF_Session *session, struct TF_Status *status);

// Computes `outputs` and runs `targets`, with `input_values` in the place of `inputs`. The caller
// deletes `output_values`, which are all null after a failure. `run_options` may be null; of a
// serialized RunOptions only `timeout_in_ms` is used. `run_metadata` is left empty.
void TF_SessionRun(const struct TF_Session *session,
                   const struct TF_Buffer *run_options,
                   const struct TF_Output *inputs,
                   struct TF_Tensor *const *input_values,
                   int num_inputs,
                   const struct TF_Output *outputs,
                   struct TF_Tensor **output_values,
                   int num_outputs,
                   const struct TF_Operation *const *targets,
                   int num_targets,
                   struct TF_Buffer *run_metadata,
                   struct TF_Status *status);

struct TF_DeviceList *TF_SessionListDevices(const struct TF_Session *_session,
                                            struct TF_Status *status);

void TF_DeleteDeviceList(struct TF_DeviceList *list);

int TF_DeviceListCount(const struct TF_DeviceList *_list);

const char *TF_DeviceListName(const struct TF_DeviceList *list,
                              int index,
                              struct TF_Status *status);

const char *TF_DeviceListType(const struct TF_DeviceList *_list,
                              int index,
                              struct TF_Status *status);

int64_t TF_DeviceListMemoryBytes(const struct TF_DeviceList *_list,
                                 int index,
                                 struct TF_Status *status);

uint64_t TF_DeviceListIncarnation(const struct TF_DeviceList *_list,
                                  int index,
                                  struct TF_Status *status);

void TF_SetAttrString(struct TF_OperationDescription *desc,
                      const char *name,
                      const void *value,
                      size_t length);

void TF_SetAttrStringList(struct TF_OperationDescription *desc,
                          const char *name,
                          const void *const *values,
                          const size_t *lengths,
                          int count);

void TF_SetAttrInt(struct TF_OperationDescription *desc, const char *name, int64_t value);

void TF_SetAttrIntList(struct TF_OperationDescription *desc,
                       const char *name,
                       const int64_t *values,
                       int count);

void TF_SetAttrFloat(struct TF_OperationDescription *desc, const char *name, float value);

void TF_SetAttrFloatList(struct TF_OperationDescription *desc,
                         const char *name,
                         const float *values,
                         int count);

void TF_SetAttrBool(struct TF_OperationDescription *desc, const char *name, unsigned char value);

void TF_SetAttrBoolList(struct TF_OperationDescription *desc,
                        const char *name,
                        const unsigned char *values,
                        int count);

void TF_SetAttrType(struct TF_OperationDescription *desc, const char *name, TF_DataType value);

void TF_SetAttrTypeList(struct TF_OperationDescription *desc,
                        const char *name,
                        const TF_DataType *values,
                        int count);

// In the body of a function, gives the attr the value of the function's attr `placeholder`.
void TF_SetAttrPlaceholder(struct TF_OperationDescription *desc,
                           const char *name,
                           const char *placeholder);

void TF_SetAttrFuncName(struct TF_OperationDescription *desc,
                        const char *name,
                        const char *value,
                        size_t length);

// -1 stands for an unknown rank or dimension.
void TF_SetAttrShape(struct TF_OperationDescription *desc,
                     const char *name,
                     const int64_t *dims,
                     int num_dims);

void TF_SetAttrShapeList(struct TF_OperationDescription *desc,
                         const char *name,
                         const int64_t *const *dims,
                         const int *num_dims,
                         int count);

void TF_SetAttrTensorShapeProto(struct TF_OperationDescription *desc,
                                const char *name,
                                const void *proto,
                                size_t length,
                                struct TF_Status *status);

void TF_SetAttrTensorShapeProtoList(struct TF_OperationDescription *desc,
                                    const char *name,
                                    const void *const *protos,
                                    const size_t *lengths,
                                    int count,
                                    struct TF_Status *status);

// Sets the attr to a copy of the tensor.
void TF_SetAttrTensor(struct TF_OperationDescription *desc,
                      const char *name,
                      const struct TF_Tensor *value,
                      struct TF_Status *status);

void TF_SetAttrTensorList(struct TF_OperationDescription *desc,
                          const char *name,
                          struct TF_Tensor *const *values,
                          int count,
                          struct TF_Status *status);

void TF_SetAttrValueProto(struct TF_OperationDescription *desc,
                          const char *name,
                          const void *proto,
                          size_t length,
                          struct TF_Status *status);

// Adds to what is known of a tensor's shape. -1 stands for an unknown rank or dimension.
void TF_GraphSetTensorShape(const struct TF_Graph *graph,
                            struct TF_Output output,
                            const int64_t *dims,
                            int num_dims,
                            struct TF_Status *status);

// The rank of a tensor, or -1 if it is unknown.
int TF_GraphGetTensorNumDims(const struct TF_Graph *graph,
                             struct TF_Output output,
                             struct TF_Status *status);

// Writes a tensor's dimensions, with -1 for those that are unknown. `num_dims` must be its rank.
void TF_GraphGetTensorShape(const struct TF_Graph *graph,
                            struct TF_Output output,
                            int64_t *dims,
                            int num_dims,
                            struct TF_Status *status);

// Whether a tensor depends on no input, state or control flow. If so, `*result` is its value, which
// the caller deletes.
unsigned char TF_TryEvaluateConstant(const struct TF_Graph *graph,
                                     struct TF_Output output,
                                     struct TF_Tensor **result,
                                     struct TF_Status *status);

// The version of TensorFlow whose interface this is, followed by anabranch's own.
const char *TF_Version(void);

struct TF_Status *TF_NewStatus(void);

void TF_DeleteStatus(struct TF_Status *status);

void TF_SetStatus(struct TF_Status *status, TF_Code code, const char *message);

// Sets the status from a value of `errno`.
void TF_SetStatusFromIOError(struct TF_Status *status, int error_code, const char *context);

TF_Code TF_GetCode(const struct TF_Status *status);

// The message, which lasts until the status changes.
const char *TF_Message(const struct TF_Status *status);

// Attaches a note to a failure.
void TF_SetPayload(struct TF_Status *status, const char *key, const char *value);

void TF_ForEachPayload(const struct TF_Status *status,
                       void (*visitor)(const char *key, const char *value, void *capture),
                       void *capture);

void TF_StringInit(struct TF_TString *string);

// Makes an initialised string hold a copy of these bytes.
void TF_StringCopy(struct TF_TString *string, const char *bytes, size_t size);

// Makes an initialised string refer to these bytes, which must outlive it.
void TF_StringAssignView(struct TF_TString *string, const char *bytes, size_t size);

TF_TString_Type TF_StringGetType(const struct TF_TString *string);

size_t TF_StringGetSize(const struct TF_TString *string);

size_t TF_StringGetCapacity(const struct TF_TString *string);

const char *TF_StringGetDataPointer(const struct TF_TString *string);

// Frees what a string owns, and leaves it empty.
void TF_StringDealloc(struct TF_TString *string);

// The bytes that one element takes, or 0 for a type of no fixed size.
size_t TF_DataTypeSize(TF_DataType dtype);

// A tensor over the caller's memory, which `deallocator` is given back when nothing needs it any
// more. If `len` is too small for the shape, that happens at once and the result is null.
struct TF_Tensor *TF_NewTensor(TF_DataType dtype,
                               const int64_t *dims,
                               int num_dims,
                               void *data,
                               size_t len,
                               void (*deallocator)(void *data, size_t len, void *arg),
                               void *deallocator_arg);

// A tensor of `len` zero bytes, or null if that is too few for the shape or too many for the machine.
struct TF_Tensor *TF_AllocateTensor(TF_DataType dtype,
                                    const int64_t *dims,
                                    int num_dims,
                                    size_t len);

// The tensor itself if nothing else shares its memory and the library allocated that; else null.
struct TF_Tensor *TF_TensorMaybeMove(struct TF_Tensor *tensor);

void TF_DeleteTensor(struct TF_Tensor *tensor);

TF_DataType TF_TensorType(const struct TF_Tensor *tensor);

int TF_NumDims(const struct TF_Tensor *tensor);

// The size of one axis, or -1 if there is no such axis.
int64_t TF_Dim(const struct TF_Tensor *tensor, int axis);

size_t TF_TensorByteSize(const struct TF_Tensor *tensor);

void *TF_TensorData(const struct TF_Tensor *tensor);

int64_t TF_TensorElementCount(const struct TF_Tensor *tensor);

size_t TF_TensorDefaultAlignment(void);

// Whether the memory has the default alignment. Tensors work without it.
bool TF_TensorIsAligned(const struct TF_Tensor *tensor);

// Changes the shape, unless the memory is too small for the new one.
void TF_SetShape(struct TF_Tensor *tensor, const int64_t *dims, int num_dims);

// Makes `to` a view of the bytes of `from`, under another type and shape.
void TF_TensorBitcastFrom(const struct TF_Tensor *from,
                          TF_DataType dtype,
                          struct TF_Tensor *to,
                          const int64_t *dims,
                          int num_dims,
                          struct TF_Status *status);

// Replaces `to` with the tensor in a serialized TensorProto.
void TF_TensorFromProto(const struct TF_Buffer *from,
                        struct TF_Tensor *to,
                        struct TF_Status *status);

// Not offered: gives TF_UNIMPLEMENTED.
struct TF_Library *TF_LoadLibrary(const char *_file, struct TF_Status *status);

// Not offered: does nothing.
struct TF_Buffer TF_GetOpList(struct TF_Library *_library);

// Not offered: does nothing.
void TF_DeleteLibraryHandle(struct TF_Library *_library);

// Not offered: gives TF_UNIMPLEMENTED.
struct TF_Library *TF_LoadPluggableDeviceLibrary(const char *_file, struct TF_Status *status);

// Not offered: does nothing.
void TF_DeletePluggableDeviceLibraryHandle(struct TF_Library *_library);

// Not offered: gives TF_UNIMPLEMENTED.
void TF_RegisterFilesystemPlugin(const char *_file, struct TF_Status *status);

// Not offered: does nothing.
void TF_RegisterLogListener(void (*_listener)(const char*));

// Not offered: gives TF_UNIMPLEMENTED.
struct TF_Server *TF_NewServer(const void *_proto, size_t _length, struct TF_Status *status);

// Not offered: gives TF_UNIMPLEMENTED.
void TF_ServerStart(struct TF_Server *_server, struct TF_Status *status);

// Not offered: gives TF_UNIMPLEMENTED.
void TF_ServerStop(struct TF_Server *_server, struct TF_Status *status);

// Not offered: gives TF_UNIMPLEMENTED.
void TF_ServerJoin(struct TF_Server *_server, struct TF_Status *status);

// Not offered: does nothing.
const char *TF_ServerTarget(struct TF_Server *_server);

// Not offered: does nothing.
void TF_DeleteServer(struct TF_Server *_server);

// Not offered: gives TF_UNIMPLEMENTED.
void TF_Reset(const struct TF_SessionOptions *_options,
              const char **_containers,
              int _count,
              struct TF_Status *status);

// Not offered: gives TF_UNIMPLEMENTED.
struct TF_ApiDefMap *TF_NewApiDefMap(struct TF_Buffer *_op_list, struct TF_Status *status);

// Not offered: gives TF_UNIMPLEMENTED.
void TF_ApiDefMapPut(struct TF_ApiDefMap *_map,
                     const char *_text,
                     size_t _length,
                     struct TF_Status *status);

// Not offered: gives TF_UNIMPLEMENTED.
struct TF_Buffer *TF_ApiDefMapGet(struct TF_ApiDefMap *_map,
                                  const char *_name,
                                  size_t _length,
                                  struct TF_Status *status);

// Not offered: does nothing.
void TF_DeleteApiDefMap(struct TF_ApiDefMap *_map);

// Not offered: gives TF_UNIMPLEMENTED.
void TF_SessionPRunSetup(struct TF_Session *_session,
                         const struct TF_Output *_inputs,
                         int _num_inputs,
                         const struct TF_Output *_outputs,
                         int _num_outputs,
                         const struct TF_Operation *const *_targets,
                         int _num_targets,
                         const char **_handle,
                         struct TF_Status *status);

// Not offered: gives TF_UNIMPLEMENTED.
void TF_SessionPRun(struct TF_Session *_session,
                    const char *_handle,
                    const struct TF_Output *_inputs,
                    struct TF_Tensor *const *_input_values,
                    int _num_inputs,
                    const struct TF_Output *_outputs,
                    struct TF_Tensor **_output_values,
                    int _num_outputs,
                    const struct TF_Operation *const *_targets,
                    int _num_targets,
                    struct TF_Status *status);

// Not offered: does nothing.
void TF_DeletePRunHandle(const char *_handle);

// Begins a loop whose variables start as `inputs`. If this succeeds, TF_FinishWhile or TF_AbortWhile
// must follow. `graph` may be the condition or the body of another loop.
struct TF_WhileParams TF_NewWhile(struct TF_Graph *graph,
                                  const struct TF_Output *inputs,
                                  int ninputs,
                                  struct TF_Status *status);

// Adds the loop to its graph, and writes the variables' final values to `outputs`. Whether or not
// it succeeds, this frees what `params` points to.
void TF_FinishWhile(const struct TF_WhileParams *params,
                    struct TF_Status *status,
                    struct TF_Output *outputs);

// Frees what `params` points to, without adding a loop.
void TF_AbortWhile(const struct TF_WhileParams *params);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* TENSORFLOW_C_C_API_H_ */

/* Guessing, from the shapes that a model has been given so far, the ranges to compile it for. */
#pragma once

#include "compile/source.h"

/* What is known of one axis of one input. */
typedef struct {
    int64_t size;        /* the latest; -1 if there is no such axis */
    int64_t least, most; /* that plans have been made for */
    int group;           /* axes of one group have always been equal */
    bool is_free;        /* neither the model nor the options fix it, or give it a range */
    bool is_chosen;      /* the options give it a range */
    bool moved;
    bool grows;   /* a state's, from step to step */
    int side;     /* of an image: 1 or 2; else 0 */
    bool follows; /* it has not moved, but its image's other side has */
} AxisHistory;

/* For one set of ranks. */
typedef struct {
    int count, growths;
    AxisHistory *axes; /* MAX_RANK for each input */
} History;

/* The history of a model that has had only these inputs. A state that is not given has the sizes that share a name with
 * another input's, and is otherwise empty. Fails if a size is outside a range in the options. */
History history_begin(Job *job, const sprat_model *model, const Source *source, const sprat_tensor *inputs);

bool history_has_same_ranks(const History *a, const History *b);

/* Puts `earlier` before the one observation in `latest`. */
void history_continue(Job *job, History *latest, const History *earlier);

bool history_has_moved(const History *history);

typedef enum { REACH_GENEROUS, REACH_MODEST, REACH_TIGHT, REACH_EXACT } Reach;

/* A copy with the ranges that reach this far past what has been seen. */
History history_extend(Job *job, const History *history, Reach reach);

/* Sets the shape, the symbols and the least sizes. */
void history_describe(const History *history, int input, OnnxInput *result);

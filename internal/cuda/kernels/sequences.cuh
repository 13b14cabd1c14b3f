// How the rows of a job follow each other, for layers with a state of fixed size: see kernel.Sequences.
#pragma once
#include "layers.cuh"

constexpr int SPARE_ROW = 0;

struct Piece {
    int first, len, position, before, next;
};

struct Slice {
    int piece, start, end;
};

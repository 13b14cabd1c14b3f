// Package layer is what models are written in.
//
// A model is an [Architecture]: a Go function that calls the methods of a
// [Builder], one for each layer. The function runs once and computes nothing. It
// leaves a list of layers, from which package nn plans training, scoring and
// generation, on the CPU or a GPU.
//
// A [Value] is what flows between layers: a matrix with one row for each token of
// the batch. Only its width is known while the model is built.
//
// The methods return no errors. The builder remembers the first mistake, with the
// name of its layer, and nn.Build returns it.
//
// On a device that multiplies in bfloat16, embeddings and what is added to them
// stay in float32, as do all sums within a layer; other values are bfloat16.
package layer

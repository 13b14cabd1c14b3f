package ops_test

import (
	"fmt"
	"log"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/ops"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func input[T ops.Number | bool](g *gorgonia.ExprGraph, name string, data []T, shape ...int) *ops.Node {
	return gorgonia.NodeFromAny(g, tensor.New(tensor.WithShape(shape...), tensor.WithBacking(data)),
		gorgonia.WithName(name))
}

func run(g *gorgonia.ExprGraph) {
	if err := ops.Run(gorgonia.NewTapeMachine(g)); err != nil {
		log.Fatal(err)
	}
}

func ExampleLinearLogProb() {
	g := gorgonia.NewGraph()
	head := ops.Head{Weight: input(g, "weight", []float32{1, 0, 0, 1, -1, 1}, 3, 2)} // V = 3, H = 2
	hidden := input(g, "hidden", []float32{1, 0, 0, 2}, 2, 2)

	logProbs := must(ops.LinearLogProb(head, hidden, input(g, "targets", []int{0, 2}, 2)))
	grads := must(gorgonia.Grad(must(gorgonia.Sum(logProbs)), hidden))
	run(g)

	fmt.Printf("%.3f\n%.3f\n", must(ops.Values[float32](logProbs)), must(ops.Values[float32](grads[0])))
	// Output:
	// [-0.408 -0.759]
	// [0.425 -0.335 -0.595 0.063]
}

// A server packs the rows of its requests, and scores only the last of each.
func ExampleSelectRows() {
	g := gorgonia.NewGraph()
	head := ops.Head{Weight: input(g, "weight", []float32{1, 0, 0, 1, -1, 1}, 3, 2)}
	packed := input(g, "hidden", []float32{0, 0, 0, 0, 2, 0, 0, 0, -1, 2}, 5, 2)

	const capacity = 4
	rows := must(ops.LastRows([]int{3, 2}, capacity))
	last := must(ops.SelectRows(packed, input(g, "indices", rows.Indices, capacity)))
	top := must(ops.TopLogProbs(head, last, nil, 2, ops.WithMask(input(g, "mask", rows.Mask, capacity))))
	run(g)

	for _, request := range must(top.Trim(rows.Offsets, []int{1, 2})) {
		fmt.Printf("%d %.3f\n", request[0].IDs, request[0].LogProbs)
	}
	// Output:
	// [0] [-0.143]
	// [2 1] [-0.327 -1.327]
}

// A student with H = 2 learns from a teacher with H = 1, over the same three tokens.
func ExampleDistill() {
	g := gorgonia.NewGraph()
	student := ops.Head{Weight: input(g, "weight", []float32{1, 0, 0, 1, -1, 1}, 3, 2)}
	hidden := input(g, "hidden", []float32{1, 0, 0, 2}, 2, 2)
	teacher := ops.Head{Weight: input(g, "teacher's weight", []float32{1, 0, -1}, 3, 1)}
	teacherHidden := input(g, "teacher's hidden", []float32{1, 0}, 2, 1)

	loss := must(ops.Distill(student, hidden, teacher, teacherHidden, 0))
	grads := must(gorgonia.Grad(loss, hidden))
	run(g)

	// The first rows agree, so only the second has a gradient.
	fmt.Printf("%.3f\n%.3f\n", must(ops.Values[float32](loss)), must(ops.Values[float32](grads[0]))[2:])
	// Output:
	// [0.163]
	// [-0.202 0.135]
}

package ops_test

import (
	"fmt"
	"log"
	"sync"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/ops"
)

// A stock layer under the fused loss, trained by a stock solver.
func ExampleRun() {
	g := gorgonia.NewGraph()
	matrix := func(name string, rows, cols int, init gorgonia.InitWFn) *gorgonia.Node {
		return gorgonia.NewMatrix(g, tensor.Float32, gorgonia.WithName(name), gorgonia.WithShape(rows, cols),
			gorgonia.WithInit(init))
	}
	x := matrix("x", 3, 8, gorgonia.GlorotN(4))       // 3 rows
	w := matrix("w", 8, 16, gorgonia.GlorotN(1))      // a stock layer, to H = 16
	head := matrix("head", 50, 16, gorgonia.Zeroes()) // V = 50 tokens
	targets := gorgonia.NodeFromAny(g, tensor.New(tensor.WithBacking([]int{7, 0, 49})), gorgonia.WithName("targets"))

	hidden := gorgonia.Must(gorgonia.Tanh(gorgonia.Must(gorgonia.Mul(x, w))))
	loss := gorgonia.Must(ops.CrossEntropy(ops.Head{Weight: head}, hidden, targets))
	if _, err := gorgonia.Grad(loss, w, head); err != nil {
		log.Fatal(err)
	}

	vm := gorgonia.NewTapeMachine(g)
	solver := gorgonia.NewAdamSolver(gorgonia.WithLearnRate(0.1))
	for range 100 {
		if err := ops.Run(vm); err != nil {
			log.Fatal(err)
		}
		if err := solver.Step(gorgonia.NodesToValueGrads(gorgonia.Nodes{w, head})); err != nil {
			log.Fatal(err)
		}
	}
	values, err := ops.Values[float32](loss)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("learnt:", values[0] < 0.1)
	// Output: learnt: true
}

// Each goroutine builds a graph of its own over the same weights.
func ExampleRun_goroutines() {
	weights := tensor.New(tensor.WithShape(2, 2), tensor.WithBacking([]float32{1, 2, 3, 4}))
	sums := make([]gorgonia.Value, 3)

	var workers sync.WaitGroup
	for i := range sums {
		workers.Go(func() {
			g := gorgonia.NewGraph()
			w := gorgonia.NodeFromAny(g, weights.ShallowClone(), gorgonia.WithName("w")) // the same memory
			x := gorgonia.NodeFromAny(g, tensor.New(tensor.WithBacking([]float32{float32(i), 1})), gorgonia.WithName("x"))
			sum := gorgonia.Must(gorgonia.Sum(gorgonia.Must(gorgonia.Mul(x, w))))
			if err := ops.Run(gorgonia.NewTapeMachine(g)); err != nil {
				log.Fatal(err)
			}
			sums[i] = sum.Value()
		})
	}
	workers.Wait()
	fmt.Println(sums)
	// Output: [7 10 13]
}

// Columns are split by an index, since slices 256 apart would become one node.
func ExampleCheck() {
	const rows, width = 2, 768
	g := gorgonia.NewGraph()
	fused := gorgonia.NewMatrix(g, tensor.Float32, gorgonia.WithName("qkv"), gorgonia.WithShape(rows, 3*width))

	parts := gorgonia.Must(gorgonia.Reshape(fused, tensor.Shape{rows, 3, width}))
	q := gorgonia.Must(gorgonia.Slice(parts, nil, gorgonia.S(0)))
	k := gorgonia.Must(gorgonia.Slice(parts, nil, gorgonia.S(1)))
	v := gorgonia.Must(gorgonia.Slice(parts, nil, gorgonia.S(2)))
	fmt.Println(q.Shape(), q != k && k != v, ops.Check(g))

	q = gorgonia.Must(gorgonia.Slice(fused, nil, gorgonia.S(0, width)))
	k = gorgonia.Must(gorgonia.Slice(fused, nil, gorgonia.S(width, 2*width)))
	fmt.Println(q.Shape(), q != k, ops.Check(g) != nil)
	// Output:
	// (2, 768) true <nil>
	// (2, 768) false true
}

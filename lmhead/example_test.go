package lmhead_test

import (
	"fmt"
	"log"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/lmhead"
	"github.com/logitless/logitless/ops"
)

// Net stands for a model that was written to give logits.
type Net struct{ head lmhead.Layer }

func (n *Net) LMHead() lmhead.Layer        { return n.head }
func (n *Net) SetLMHead(head lmhead.Layer) { n.head = head }

func (n *Net) Forward(x *gorgonia.Node) (*gorgonia.Node, error) {
	return n.head.Forward(gorgonia.Must(gorgonia.Square(x)))
}

func input[T float64 | int](g *gorgonia.ExprGraph, name string, data []T, shape ...int) *gorgonia.Node {
	return gorgonia.NodeFromAny(g, tensor.New(tensor.WithShape(shape...), tensor.WithBacking(data)),
		gorgonia.WithName(name))
}

func ExamplePatch() {
	g := gorgonia.NewGraph()
	x, targets := input(g, "x", []float64{1, 0, 0, 1}, 2, 2), input(g, "targets", []int{0, 2}, 2)
	net := &Net{head: lmhead.Dense{Head: ops.Head{Weight: input(g, "w", []float64{1, 0, 0, 2, -1, 2}, 3, 2)}}}

	var logProbs *gorgonia.Node
	err := lmhead.Patch(net, func(head ops.Head) error {
		hidden, err := net.Forward(x)
		if err != nil {
			return err
		}
		fmt.Println("patched:", hidden.Shape())
		logProbs, err = ops.LinearLogProb(head, hidden, targets)
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := ops.Run(gorgonia.NewTapeMachine(g)); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%.4f\n", logProbs.Value().Data())
	fmt.Println("afterwards:", gorgonia.Must(net.Forward(x)).Shape())
	// Output:
	// patched: (2, 2)
	// [-0.4076 -0.7586]
	// afterwards: (2, 3)
}

//nolint:lll // the error is printed on one line
func ExampleSplit() {
	g := gorgonia.NewGraph()
	x, targets := input(g, "x", []float64{1, 0, 0, 2}, 2, 2), input(g, "targets", []int{0, 2}, 2)
	w := input(g, "w", []float64{1, 0, -1, 0, 1, 1}, 2, 3)
	logits := gorgonia.Must(gorgonia.Mul(x, w))

	hidden, head, err := lmhead.Split(logits)
	if err != nil {
		log.Fatal(err)
	}
	loss := gorgonia.Must(ops.CrossEntropy(head, hidden, targets))
	if _, err := gorgonia.Grad(loss, w); err != nil {
		log.Fatal(err)
	}
	pruned, err := lmhead.Prune(logits, loss)
	if err != nil {
		log.Fatal(err)
	}
	if err := ops.Run(gorgonia.NewTapeMachine(pruned)); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("loss %.4f, logits %v\n", loss.Value().Data(), logits.Value())

	_, _, err = lmhead.Split(gorgonia.Must(gorgonia.Tanh(logits)))
	fmt.Println(err)
	// Output:
	// loss 0.5831, logits <nil>
	// Split: the head is not a plain dense layer: the logits come from the op "tanh", where only a matrix product, a bias and reshapes may be
}

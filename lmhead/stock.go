package lmhead

import (
	"fmt"
	"slices"

	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/ops"
)

func is(n *ops.Node, kinds ...graph.Kind) bool { return slices.Contains(kinds, graph.KindOf(n)) }

func operand(n *ops.Node) *ops.Node { return graph.Children(n)[0] }

// lastAxis returns the length of n's rows.
func lastAxis(n *ops.Node) int {
	if shape := n.Shape(); len(shape) > 0 {
		return shape[len(shape)-1]
	}
	return 1
}

func beforeReshapes(n *ops.Node) *ops.Node {
	for is(n, graph.Reshape) {
		n = operand(n)
	}
	return n
}

// stockHead is a dense layer in a graph of stock ops. Its nodes are those from
// before any reshape or broadcast.
type stockHead struct {
	product, hidden, weight, bias *ops.Node
	transposed                    bool
	h, v                          int
}

func notPlain(n *ops.Node, format string, args ...any) error {
	return &NotPlainError{Reason: fmt.Sprintf(format, args...), Node: n}
}

// recognise finds the head that logits come from. It adds nothing to the graph.
func recognise(logits *ops.Node) (stockHead, error) {
	if err := checkRows("logits", logits); err != nil {
		return stockHead{}, err
	}
	last := beforeReshapes(logits)
	found, err := recogniseLast(last)
	if err == nil && (lastAxis(logits) != found.v || lastAxis(last) != found.v) {
		err = notPlain(logits, "a reshape cuts up the product's rows of %d tokens, on the way to logits of shape %v",
			found.v, logits.Shape())
	}
	return found, err
}

func recogniseLast(n *ops.Node) (stockHead, error) {
	switch {
	case isProduct(n):
		return recogniseProduct(n), nil
	case is(n, graph.Add):
		return recogniseSum(n)
	case n.Op() == nil:
		return stockHead{}, notPlain(n, "the logits are the input %s, not a matrix product", n.Name())
	default:
		return stockHead{}, notPlain(n, "the logits come from the op %q, "+
			"where only a matrix product, a bias and reshapes may be", graph.OpName(n))
	}
}

func isProduct(n *ops.Node) bool { return is(n, graph.MatMul, graph.MatVec, graph.VecMat) }

func recogniseProduct(product *ops.Node) stockHead {
	operands := graph.Children(product)
	w, x := operands[0], operands[1]
	if is(product, graph.MatMul) {
		w, x = x, w
	}
	found := stockHead{
		product: product, hidden: beforeReshapes(x), weight: w, transposed: !is(product, graph.MatVec),
		h: lastAxis(x), v: graph.Size(w) / lastAxis(x),
	}
	for is(found.weight, graph.Transpose) {
		found.weight = operand(found.weight)
		found.transposed = !found.transposed
	}
	return found
}

// recogniseSum takes a product and a bias, in either order.
func recogniseSum(sum *ops.Node) (stockHead, error) {
	terms := graph.Children(sum)
	if !isProduct(beforeReshapes(terms[0])) {
		slices.Reverse(terms)
	}
	product := beforeReshapes(terms[0])
	addend := terms[1]
	if !isProduct(product) {
		return stockHead{}, notPlain(sum, "the logits are a sum, and not of one matrix product and one bias: "+
			"is an adapter added on?")
	}
	found := recogniseProduct(product)
	found.bias = addend
	for graph.Size(found.bias) > found.v && is(found.bias, graph.Reshape, graph.Repeat) &&
		lastAxis(operand(found.bias)) == found.v {
		found.bias = operand(found.bias)
	}
	for is(found.bias, graph.Reshape, graph.Repeat) && graph.Size(operand(found.bias)) == found.v &&
		graph.Size(found.bias) == found.v {
		found.bias = operand(found.bias)
	}
	// If the product is the second half of a low-rank adapter, the other term
	// branches off before the first half.
	trunk := found.hidden
	for isProduct(trunk) {
		trunk = recogniseProduct(trunk).hidden
	}
	switch {
	case graph.DependsOn(trunk)(found.bias) && !is(found.bias, graph.Repeat):
		return found, notPlain(addend, "a second function of the hidden states, such as an adapter, "+
			"is added to the product")
	case graph.Size(found.bias) != found.v || is(found.bias, graph.Repeat):
		return found, notPlain(addend, "what is added to the product is not one bias of %d tokens for all rows",
			found.v)
	}
	return found, nil
}

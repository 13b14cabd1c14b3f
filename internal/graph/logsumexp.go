package graph

// LogSumExp(x, axis) is built of other stock ops, as Sum(Log(Sum(Exp(x − Max(x))) + Max(x))).
// The Sub does not broadcast, the Log encloses too much, and the outer Sum is one too many.

import (
	"fmt"

	"gorgonia.org/gorgonia"
)

// broadcastAxes is how many axes Gorgonia can broadcast along.
const broadcastAxes = 4

// rewriteSub returns a rule for Sub that broadcasts the Max along one axis of the first operand.
func rewriteSub(stock binaryRewriteRule) binaryRewriteRule {
	return func(x, largest *gorgonia.Node) (*gorgonia.Node, error) {
		if !isMaxOf(largest, x) || largest.IsScalar() || reductionOf(largest).along[0] >= broadcastAxes {
			return stock(x, largest)
		}
		return gorgonia.BroadcastSub(x, largest, nil, []byte{byte(reductionOf(largest).along[0])})
	}
}

// isMaxOf reports whether n is the Max of x along one axis.
func isMaxOf(n, x *gorgonia.Node) bool {
	return stockType(n) == "maxOp" && Children(n)[0] == x && len(reductionOf(n).along) == 1
}

// endsLogSumExp reports whether n is the operand of the Log.
func endsLogSumExp(n *gorgonia.Node) bool {
	if KindOf(n) != Add {
		return false
	}
	sum, largest := Children(n)[0], Children(n)[1]
	if stockType(sum) != "sumOp" || !isStock(Children(sum)[0], "exp") {
		return false
	}
	shifted := Children(Children(sum)[0])[0]
	if !isStock(shifted, "-") {
		return false
	}
	x, shift := Children(shifted)[0], Children(shifted)[1]
	for KindOf(shift) == Repeat || KindOf(shift) == Reshape {
		shift = Children(shift)[0]
	}
	return shift == largest && isMaxOf(largest, x)
}

// finishLogSumExp returns ln(sum) + largest, with an axis of length 1 for the outer Sum to take away.
func finishLogSumExp(sum, largest *gorgonia.Node) (*gorgonia.Node, error) {
	result, err := logPlus(sum, largest)
	if err != nil || result.IsScalar() {
		return result, err
	}
	r := reductionOf(largest)
	r.from[r.along[0]] = 1
	return gorgonia.Reshape(result, r.from)
}

// checkLogSumExps finds a LogSumExp that was built while Gorgonia consulted no rules.
func checkLogSumExps(nodes gorgonia.Nodes) error {
	for _, n := range nodes {
		if isStock(n, "ln") && endsLogSumExp(Children(n)[0]) {
			return fmt.Errorf("%s ends a LogSumExp, which is wrong under gorgonia.UseNonStable: "+
				"call gorgonia.UseStabilization before you build it", n.Name())
		}
	}
	return nil
}
